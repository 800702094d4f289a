"""The changes that a person has asked for on the review page, until they become a version.

They lie in the learner's folder, so that they outlast the command and move with the learner.
"""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec
from filelock import FileLock

from kcl.store.atomic import LOCK, atomic_file, blaming, check_format, writing
from kcl.store.description import FORMAT_VERSION
from kcl.store.versions import UNSAVED


class Decision(msgspec.Struct, frozen=True):
    """What is to become of one photo."""

    label: str | None  # None removes an example, and skips a new photo
    is_new: bool  # the learner did not know the photo
    path: str | None  # of a new photo
    file: int  # the digest of that file
    had_class: bool  # the learner knew the class
    renames: int  # how many it had had


class Unsaved(msgspec.Struct):
    format_version: int = FORMAT_VERSION
    decisions: dict[str, Decision] = {}  # by the photos' ids, the newest last
    erased: int = 0  # how many have gone with their photos since the last save


def read(folder: Path) -> Unsaved:
    path = folder / UNSAVED
    with blaming(path), contextlib.suppress(FileNotFoundError):
        unsaved = msgspec.json.decode(path.read_bytes(), type=Unsaved)
        check_format(path, unsaved.format_version, FORMAT_VERSION)
        return unsaved
    return Unsaved()


@contextlib.contextmanager
def editing(folder: Path) -> Iterator[Unsaved]:
    """Yields them to be changed, and writes them back. Other processes wait for that."""
    path = folder / UNSAVED
    with writing(path):
        folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / (UNSAVED + LOCK)):
        unsaved = read(folder)
        yield unsaved
        if unsaved.decisions or unsaved.erased:
            with atomic_file(path) as file:
                file.write(msgspec.json.encode(unsaved))
        else:
            path.unlink(missing_ok=True)


def erase(folder: Path, ids: Collection[str]) -> None:
    """Drops the changes that name these photos, and counts them."""
    if not (folder / UNSAVED).exists():
        return
    with editing(folder) as unsaved:
        for id in unsaved.decisions.keys() & ids:
            del unsaved.decisions[id]
            unsaved.erased += 1
