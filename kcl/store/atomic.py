"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from kcl.errors import Failure, InputError, first_line

PARTIAL = ".partial"
LOCK = ".lock"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise Failure(
            f"Cannot write {path}: {error.strerror or first_line(error)}. What was saved before "
            "is whole. Free some space or fix the folder, then run the same command."
        ) from error


@contextlib.contextmanager
def atomic_file(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Yields a file beside `path` to write, which then takes its name."""
    with _replacing(path) as partial:
        partial.touch(mode)
        with partial.open("wb") as file:
            yield file


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder beside `path` to fill, which then takes its name."""
    with _replacing(path) as partial:
        partial.mkdir()
        yield partial


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    partial = path.with_name(f".{path.name[:50]}{PARTIAL}{uuid.uuid4().hex[:8]}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_abandoned(path.parent)
        with _claimed(partial):
            yield partial
            for file in filter(Path.is_file, [partial, *partial.rglob("*")]):
                if file.stat().st_nlink == 1:  # one that is shared is on the disk already
                    flush(file)
            if partial.is_dir():
                flush(partial)
            partial.replace(path)
            flush(path.parent)


def flush(path: Path) -> None:
    """Waits until a file's content, or a folder's entries, are on the disk."""
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        return
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _claimed(partial: Path) -> Iterator[None]:
    """Holds a lock beside a file or a folder, and removes both at the end."""
    lock = partial.with_name(partial.name + LOCK)
    with FileLock(lock, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            for file in (partial, lock):
                with contextlib.suppress(OSError):
                    file.unlink()


def require_folder_renames(folder: Path) -> None:
    """Finds out before any long work that a learner cannot be saved here."""
    before, after = (folder / f".probe{PARTIAL}{uuid.uuid4().hex[:8]}" for _ in range(2))
    with writing(folder), _claimed(before), _claimed(after):
        before.mkdir()
        try:
            before.replace(after)
        except OSError as error:
            raise InputError(
                f"Folders cannot be renamed in {folder} ({error.strerror}), as in a mounted flat "
                "bucket, and saving needs that. Work in a local folder, and copy it there."
            ) from error


def clear_abandoned(folder: Path) -> None:
    """Removes the partial files and folders that no living process holds."""
    for path in list(folder.glob(f".*{PARTIAL}*")):
        if re.fullmatch(rf"\..+\{PARTIAL}[0-9a-f]+", path.name):
            with contextlib.suppress(OSError), _claimed(path):  # a Timeout is an OSError
                pass


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # for a path that is not UTF-8


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, format_version: int, kinds: Mapping[str, Any] = {}) -> dict[str, Any]:
    """`kinds` gives the type of each key that must be there."""
    with blaming(path):
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        check_format(path, content["format_version"], format_version)
        check_kinds(content, kinds)
    return content


def check_kinds(content: dict[str, Any], kinds: Mapping[str, Any]) -> None:
    for key, kind in kinds.items():
        if not isinstance(content[key], kind):
            raise TypeError(f"{key} is of the wrong type")


class Damaged(InputError):
    """A stored file is not as it was written."""


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """For code that can fail only by what this file holds."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OSError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise Damaged(f"{path} is damaged ({reason}). Restore a copy.") from error


def check_format(path: Path, found: int, known: int) -> None:
    if found > known:
        raise InputError(
            f"{path} has format {found} and this kcl reads up to {known}. Upgrade kcl."
        )


@contextlib.contextmanager
def exclusive(folder: Path, busy: str) -> Iterator[None]:
    """Hold a folder against other processes. The system lets go when the process dies."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    lock = FileLock(
        folder / LOCK, timeout=0, is_singleton=True
    )  # so that its holder may take it again
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
    except Failure as failure:
        if isinstance(failure.__cause__, Timeout):
            raise InputError(busy) from None
        raise
    try:
        yield
    finally:
        lock.release()
