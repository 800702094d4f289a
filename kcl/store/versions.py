"""A learner's folder: numbered versions, of which the highest is current.

    versions/000002/learner.json   classes, options, history, and the digests of its files
    versions/000002/state.npz      the method's arrays, the memory, the calibration
    files/DIGEST.keras             the network with its preprocessing
    files/DIGEST.npz               a page of the catalogue, or the sums of the random layer
    unsaved.json                   the review page's changes, if there are any

A version appears, and goes, by one rename. Versions share what lies in files/, and a file there
goes with the last version that names it. Up to format 3, each version's folder held all its files.
"""

import contextlib
import functools
import hashlib
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kcl.errors import InputError, first_line
from kcl.store.atomic import (
    LOCK,
    PARTIAL,
    Damaged,
    atomic_folder,
    blaming,
    clear_abandoned,
    exclusive,
    flush,
    read_json,
    write_json,
    writing,
)
from kcl.store.checkpoints import DAMAGE, read_arrays
from kcl.store.description import FORMAT_VERSION, LAYER_SUMS, Description

BACKBONE = "backbone.keras"
STATE = "state.npz"
UNSAVED = "unsaved.json"

_KEPT_AT_FIRST = 10
_WAY_BACK = "Go back to the previous version, or restore a copy."

T = TypeVar("T")


def page_name(number: int) -> str:
    return f"rows/{number:06d}.npz"


def _is_shared(name: str, format_version: int) -> bool:
    return format_version >= 4 and name != STATE


def _shared_path(folder: Path, name: str, digest: str) -> Path:
    if not digest.isalnum():
        raise Damaged(f"{folder} names a file by something that is no digest. {_WAY_BACK}")
    return folder / "files" / (digest + Path(name).suffix)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _signature(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class StoredFile(NamedTuple):
    """A file that was whole when it had this signature."""

    path: Path
    digest: str
    signature: tuple[int, int, int]

    def is_unchanged(self) -> bool:
        with contextlib.suppress(OSError):
            return _signature(self.path) == self.signature
        return False

    def link(self, path: Path) -> bool:
        """Returns False if it has changed since, or if the file system has no hard links."""
        with contextlib.suppress(OSError):
            if self.is_unchanged():
                path.hardlink_to(self.path)
                return True
        return False


class NewFile(NamedTuple):
    write: Callable[[Path], object]
    same_as: StoredFile | None = None


@dataclass(frozen=True)
class Version:
    path: Path

    @property
    def number(self) -> int:
        return int(self.path.name)

    @property
    def description_path(self) -> Path:
        return self.path / "learner.json"

    @functools.cached_property
    def description(self) -> Description:
        with blaming(self.description_path):
            return Description.from_json(self.as_written())

    def as_written(self) -> dict[str, Any]:
        return read_json(self.description_path, FORMAT_VERSION)

    def stated(self, field: str, if_damaged: Any = None) -> Any:
        """Returns a field of its description, so that a damaged version can still be replaced."""
        try:
            return getattr(self.description, field)
        except Damaged:
            return if_damaged

    @property
    def revision(self) -> str:
        return str(self.stated("revision", if_damaged=f"damaged {self.number}"))

    @property
    def written(self) -> datetime:
        """A roll-back adds nothing to the history, so its time is that of its folder."""
        history = self.stated("history")
        if history and not self.description.restores:
            return datetime.fromisoformat(history[-1]["time"])
        return datetime.fromtimestamp(self.path.stat().st_mtime, UTC).replace(microsecond=0)

    def digest_of(self, name: str) -> str:
        with blaming(self.description_path):
            return self.description.digests[name]

    def path_of(self, name: str) -> Path:
        if not _is_shared(name, self.description.format_version):
            return self.path / name
        return _shared_path(self.path.parents[1], name, self.digest_of(name))

    def checked(self, name: str) -> Path:
        path = self.path_of(name)
        if self.description.format_version > 1:
            expected = self.digest_of(name)
            if not path.is_file() or _digest(path) != expected:
                raise Damaged(f"{path} is damaged, missing or another version's. {_WAY_BACK}")
        return path

    def arrays(self, name: str = STATE) -> dict[str, np.ndarray]:
        with _as_archive(self.checked(name)) as path:
            return read_arrays(path)

    def arrays_except(self, name: str, unread: Collection[str]) -> dict[str, np.ndarray]:
        """Reads part of an archive, and so does not check its digest."""
        with _as_archive(self.path_of(name)) as path, np.load(path) as archive:
            return {key: archive[key] for key in archive if key not in (*unread, "allow_pickle")}

    def files(self) -> list[str]:
        pages = map(page_name, range(self.description.pages))
        optional = self.description.digests.keys() & {LAYER_SUMS}
        return [BACKBONE, STATE, *pages, *optional]

    def stored_files(self) -> dict[str, StoredFile]:
        """Lists the files, for a caller that has just written or checked them."""
        return {
            name: StoredFile(self.path_of(name).absolute(), digest, _signature(self.path_of(name)))
            for name, digest in self.description.digests.items()
        }


@contextlib.contextmanager
def _as_archive(path: Path) -> Iterator[Path]:
    try:
        yield path
    except DAMAGE as error:
        raise Damaged(f"{path} is damaged ({first_line(error)}). {_WAY_BACK}") from error


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path

    def versions(self) -> list[Version]:
        """Oldest first."""
        return [Version(path) for path in sorted(self.path.glob("versions/" + "[0-9]" * 6))]

    def version(self, previous: bool = False, number: int | None = None) -> Version:
        """The current one, unless another is asked for."""
        versions = self.versions()
        if not versions:
            inner = " Did you mean its model folder?" if (self.path / "model").is_dir() else ""
            raise InputError(f"{self.path} holds no saved learner.{inner}")
        if previous:
            return self._before(versions[-1].number)
        numbered = {version.number: version for version in versions}
        if number is not None and number not in list(numbered):
            raise InputError(
                f"{self.path} holds no version {number!r}. It has {', '.join(map(str, numbered))}."
            )
        return versions[-1] if number is None else numbered[number]

    def reading(self, read: Callable[[], T]) -> T:
        """A reader takes no lock. If a save has come between, it reads again."""
        while True:
            before = self.versions()
            try:
                return read()
            except (InputError, OSError):
                if self.versions() == before:
                    raise

    def check_is_ours(self) -> None:
        if not self.path.is_dir() or (self.path / "versions").is_dir():
            return
        names = {path.name for path in self.path.iterdir() if PARTIAL not in path.name}
        if names - {LOCK, UNSAVED, UNSAVED + LOCK}:
            raise InputError(f"{self.path} holds files that are no learner's. Name another folder.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.check_is_ours()
        with exclusive(self.path, f"Another process is updating {self.path}. Try again after it."):
            self._finish_deleting()
            yield

    def add(
        self, description: dict[str, Any], files: dict[str, NewFile], *, kept: list[Version]
    ) -> Version:
        """Makes a new version current, and deletes those not `kept`. The caller holds the lock."""
        earlier = self.versions()
        number = earlier[-1].number + 1 if earlier else 1
        version = Version(self.path / "versions" / f"{number:06d}")
        with atomic_folder(version.path) as folder:
            digests = {
                name: self._share(file, folder / Path(name).name)
                if _is_shared(name, description["format_version"])
                else _put(file, folder / name)
                for name, file in files.items()
            }
            flush(self.path / "files")
            header = {
                "revision": uuid.uuid4().hex,
                "digests": digests,
                "deletes": [each.number for each in earlier if each not in kept],
            }
            write_json(folder / "learner.json", description | header)
        self._finish_deleting()
        return version

    def _share(self, file: NewFile, draft: Path) -> str:
        """Puts a file among the shared ones, unless it is there. Returns its digest."""
        known = file.same_as
        if known and known.is_unchanged():
            path = _shared_path(self.path, draft.name, known.digest)
            if path.exists() and path.samefile(known.path):
                return known.digest
        digest = _put(file, draft)
        flush(draft)
        path = _shared_path(self.path, draft.name, digest)
        path.parent.mkdir(exist_ok=True)
        draft.replace(path)
        draft.unlink(missing_ok=True)  # a rename between two links to one file does nothing
        return digest

    def roll_back(
        self, number: int | None = None, keep_versions: int | None = None
    ) -> tuple[Version, Version]:
        """Makes an earlier version current again under a new number, and returns the two.

        By default it is the one before the current one, or before the one that it is a copy of.
        """
        with self.locked():
            if number is None:
                current = self.version()
                number = self._before(current.stated("restores") or current.number).number
            restored = self.version(number=number)
            description = restored.as_written()
            description["restores"] = description.get("restores") or number
            description["keep_versions"] = keep_versions or self.versions_to_keep()
            return restored, self._add_copy(restored, description, kept=self.versions())

    def add_described_anew(
        self, version: Version, description: Description, keep_versions: int | None = None
    ) -> Version:
        """Adds a version with this one's files. The caller holds the lock."""
        keep = keep_versions or self.versions_to_keep()
        earlier_events = len(version.description.history)
        changes: dict[str, Any] = {
            "keep_versions": keep,
            "restores": None,
            "earlier_events": earlier_events,
        }
        content = replace(description, **changes).to_json()
        return self._add_copy(version, content, kept=self.versions()[::-1][: keep - 1])

    def _add_copy(self, of: Version, description: dict[str, Any], kept: list[Version]) -> Version:
        stored = of.stored_files()
        files = {
            name: NewFile(functools.partial(shutil.copyfile, of.checked(name)), stored.get(name))
            for name in of.files()
        }
        return self.add(description, files, kept=kept)

    def versions_to_keep(self) -> int:
        """As many as were last asked for."""
        asked = (version.stated("keep_versions") for version in reversed(self.versions()))
        return next(filter(None, asked), _KEPT_AT_FIRST)

    def _before(self, number: int) -> Version:
        """Returns the version just before this one. It never skips one that has been deleted."""
        numbered = {version.number: version for version in self.versions()}
        if number - 1 in numbered:
            return numbered[number - 1]
        others = ", ".join(map(str, list(numbered)[:-1]))
        if number == 1 or not others:
            raise InputError(f"{self.path} holds no previous version.")
        raise InputError(
            f"The previous version, {number - 1}, has been deleted. To go further back, name one "
            f"of these as the version: {others}."
        )

    def _finish_deleting(self) -> None:
        """The current version lists what it replaces, so the next writer finishes a killed one."""
        versions = self.versions()
        doomed = versions[-1].stated("deletes", if_damaged=[]) if versions else []
        with writing(self.path):
            for leftover in self.path.glob(f"versions/*{PARTIAL}"):
                shutil.rmtree(leftover)
            if versions:
                clear_abandoned(self.path / "versions")
            for version in versions[:-1]:
                if version.number in doomed:
                    shutil.rmtree(version.path.rename(version.path.with_suffix(PARTIAL)))
            self._delete_unused_files()

    def _delete_unused_files(self) -> None:
        listed = [version.stated("digests") for version in self.versions()]
        if None in listed:  # a damaged version may need any of them
            return
        used = {digest for digests in listed for digest in digests.values()}
        unused = [path for path in self.path.glob("files/*") if path.stem not in used]
        if unused:
            flush(self.path / "versions")
        for path in unused:
            path.unlink()


def _put(file: NewFile, path: Path) -> str:
    """Links or writes a file, and returns its digest."""
    path.parent.mkdir(exist_ok=True)
    if file.same_as is not None and file.same_as.link(path):
        return file.same_as.digest
    file.write(path)
    return _digest(path)
