"""What every command does around its work: help, errors and exit codes."""

import contextlib
import functools
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence

from kcl.errors import Failure, InputError, printable

Work = Callable[[Sequence[str]], None]


def command(
    help: Callable[[Sequence[str]], str],
) -> Callable[[Work], Callable[[Sequence[str]], int]]:
    """Turn a function of the arguments into one that reports errors and returns an exit code."""

    def decorate(work: Work) -> Callable[[Sequence[str]], int]:
        @functools.wraps(work)
        def main(arguments: Sequence[str]) -> int:
            if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a class's name
                sys.stdout.reconfigure(errors="backslashreplace")
            try:
                if {"--help", "-h", "--helpfull"} & set(arguments):
                    print(help(arguments))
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
    print(printable(message), file=sys.stderr)
    return exit_code


@contextlib.contextmanager
def _our_log_on_stderr() -> Iterator[None]:
    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            heading = "warning" if record.levelno >= logging.WARNING else "note"
            print(f"{heading}: {printable(record.getMessage())}", file=sys.stderr)

    log = logging.getLogger("kcl")
    handler = Notes()
    level = log.level
    propagate = log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
