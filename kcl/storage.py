"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from kcl.errors import Failure
from kcl.pipelines.errors import InputError, first_line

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
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(path.name + PARTIAL)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, format_version: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        check_format(path, content["format_version"], format_version)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Restore a copy.") from error
    return content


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


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder beside `path` to fill, which then takes its name."""
    partial = path.with_name(f".{path.name}{PARTIAL}{os.getpid()}")
    try:
        with writing(path):
            partial.mkdir(parents=True)
            yield partial
            for file in filter(Path.is_file, partial.rglob("*")):
                with file.open("rb+") as opened:
                    os.fsync(opened.fileno())
            partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
