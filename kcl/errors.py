"""The errors that kcl raises, and help with wording them."""

import contextlib
import difflib
import re
import signal
from collections.abc import Iterable, Iterator, Sequence


class InputError(ValueError):
    """Options or data that cannot be used. The message names the cause and the fix."""


class Failure(RuntimeError):
    """Work on good input has ended early."""

    heading = "error"
    exit_code = 1


class Diverged(Failure):
    """A loss is no longer finite."""


class Stopped(Failure):
    """A signal ended the run."""

    heading = "stopped"

    def __init__(self, number: int) -> None:
        super().__init__(f"{signal.Signals(number).name}. Run the same command to continue.")
        self.exit_code = 128 + number


def did_you_mean(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that suggests the nearest known word, or nothing if none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(known))
    if any(len(match) == len(word) for match in nearest):  # likely a wrong letter, not a lost one
        nearest.sort(key=lambda match: len(match) != len(word))
    return f" Did you mean {prefix}{nearest[0]}?" if nearest else ""


def first_few(items: Sequence[str], limit: int = 10) -> str:
    rest = len(items) - limit
    shown = (item if len(item) < 500 else f"{item[:200]}...{item[-200:]}" for item in items[:limit])
    return ", ".join(shown) + (f" and {rest} more" if rest > 0 else "")


def printable(text: str) -> str:
    """Spells out the control characters by which a file's name could steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit inside a message of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__


@contextlib.contextmanager
def through_tf_data() -> Iterator[None]:
    """An `InputError` that is raised within a pipeline comes out as TensorFlow's. Raise it anew."""
    try:
        yield
    except Exception as error:
        inner = re.search(r"(?:InputError|UnknownFormat): (.*)", getattr(error, "message", ""))
        if inner is None:
            raise
        raise InputError(f"An image has changed since it was checked: {inner[1]}.") from error
