"""Knowing a file by its bytes, which costs far less than decoding it."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

UNKNOWN = 0  # in place of a file's digest


class KnownPixels(NamedTuple):
    """The first eight bytes of two digests of a file's image."""

    fitted: bytes
    original: bytes


Recogniser = Callable[[int], KnownPixels | None]  # by a file's digest


def file_digest(file: str | bytes) -> int:
    """Of a file's content, or of the file at a path."""
    if isinstance(file, bytes):
        digest = hashlib.sha256(file)
    else:
        with Path(file).open("rb") as opened:
            digest = hashlib.file_digest(opened, "sha256")
    return int.from_bytes(digest.digest()[:8], "little")


def last_change(path: str) -> tuple[int, ...] | None:
    """It differs once the file has been written to or replaced."""
    with contextlib.suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
