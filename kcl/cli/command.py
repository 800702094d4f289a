"""What every command does around its work: help, a quiet start, errors and exit codes."""

import contextlib
import ctypes
import functools
import gc
import logging
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence

from kcl.errors import Failure
from kcl.pipelines.errors import InputError

Work = Callable[[Sequence[str]], None]


def command(help: Callable[[], str]) -> Callable[[Work], Callable[[Sequence[str]], int]]:
    """Turn a function of the arguments into one that reports errors and returns an exit code."""

    def decorate(work: Work) -> Callable[[Sequence[str]], int]:
        @functools.wraps(work)
        def main(arguments: Sequence[str]) -> int:
            try:
                if {"--help", "-h", "--helpfull"} & set(arguments):
                    print(help())
                else:
                    with _our_log_on_stderr():
                        work(arguments)
                return 0
            except InputError as error:
                return _report(f"error: {error}", 2)
            except Failure as failure:
                return _report(f"{failure.heading}: {failure}", failure.exit_code)
            except KeyboardInterrupt:
                return _report("stopped.", 130)
            except BrokenPipeError:  # the reader, such as `head`, has seen enough
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return 141
            except OSError as error:
                return _report(f"error: {error}", 1)

        return main

    return decorate


def _report(message: str, exit_code: int) -> int:
    print(message, file=sys.stderr)
    return exit_code


@contextlib.contextmanager
def _our_log_on_stderr() -> Iterator[None]:
    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            heading = "warning" if record.levelno >= logging.WARNING else "note"
            print(f"{heading}: {record.getMessage()}", file=sys.stderr)

    log, handler = logging.getLogger("kcl"), Notes()
    before = log.level, log.propagate
    log.addHandler(handler)
    log.level, log.propagate = logging.INFO, False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.level, log.propagate = before


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and every step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_max = -1, -2, -4  # as in malloc.h
        for parameter, value in ((trim_threshold, 2**30), (top_pad, 2**26), (mmap_max, 0)):
            ctypes.CDLL(None).mallopt(parameter, value)


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    """Keras loads these for helpers that we never call, and does without them if absent."""
    hidden = {"sklearn", "pandas"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # modules never become garbage, so no collection need look at them
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def import_tensorflow_quietly(onednn: bool | None = None) -> None:
    """TensorFlow logs to the process's stderr as it loads, before it reads its own log level.

    Setting TF_CPP_MIN_LOG_LEVEL yourself lets it speak.
    """
    if "tensorflow" in sys.modules:
        return
    _keep_freed_memory()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if onednn is not None:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(onednn))
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    warnings.simplefilter("ignore")
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        with _quick_imports():
            import tensorflow as tf

        tf.config.list_physical_devices()  # looking for GPUs is noisy too
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
