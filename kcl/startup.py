"""Loading TensorFlow and Keras: quickly and quietly for a command, and with usable settings."""

import contextlib
import ctypes
import gc
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator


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
