"""A learner's folder: numbered versions, of which the highest is current.

    versions/000002/learner.json     classes, options, history
    versions/000002/backbone.keras   the network with its preprocessing
    versions/000002/state.npz        the method's arrays, the memory, held-out features

A version appears, and goes, by one rename. Its learner.json holds the other files' digests.
"""

import contextlib
import hashlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from kcl.errors import InputError, first_line
from kcl.store import migrations
from kcl.store.atomic import (
    LOCK,
    PARTIAL,
    Damaged,
    atomic_folder,
    blaming,
    exclusive,
    read_json,
    write_json,
    writing,
)
from kcl.store.checkpoints import DAMAGE, read_arrays

FORMAT_VERSION = 3


_KINDS = {"method": str, "revision": str, "seed": int, "frozen_backbone": bool}
_KINDS |= {"options": dict, "image_format": dict, "network": dict, "classes": list, "history": list}
_FILES = ("backbone.keras", "state.npz")
_WAY_BACK = "Go back to the previous version, or restore a copy."

T = TypeVar("T")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Version:
    path: Path

    @property
    def number(self) -> int:
        return int(self.path.name)

    @property
    def description_path(self) -> Path:
        return self.path / "learner.json"

    def description(self) -> dict[str, Any]:
        stored = read_json(self.description_path, FORMAT_VERSION, _KINDS)
        with blaming(self.description_path):
            names = [name for name in stored["classes"] if name is not None]
            if not names or len({*map(str.strip, names)}) < len(names):
                raise ValueError("its classes are missing, or one comes twice")
            if not all({"time", "action"} <= entry.keys() for entry in stored["history"]):
                raise ValueError("its history is incomplete")
        return migrations.learner_description(stored)

    def summary(self) -> dict[str, Any]:
        """Its description. A damaged version can still be told apart, and replaced."""
        try:
            return self.description()
        except Damaged:
            return {"revision": f"damaged {self.path.name}"}

    def _checked(self, name: str) -> Path:
        stored = self.description()
        path = self.path / name
        if stored["format_version"] > 1:
            with blaming(self.description_path):
                expected = stored["digests"][name]
            if not path.is_file() or _digest(path) != expected:
                raise Damaged(f"{path} is damaged, missing or another version's. {_WAY_BACK}")
        return path

    def backbone_path(self) -> Path:
        return self._checked("backbone.keras")

    def arrays(self) -> dict[str, np.ndarray]:
        path = self._checked("state.npz")
        try:
            return read_arrays(path)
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
        if previous and len(versions) == 1:
            raise InputError(f"{self.path} holds no previous version.")
        numbered = {version.number: version for version in versions}
        if number is not None and number not in list(numbered):
            raise InputError(
                f"{self.path} holds no version {number!r}. It has {', '.join(map(str, numbered))}."
            )
        return versions[-2 if previous else -1] if number is None else numbered[number]

    def reading(self, read: Callable[[], T]) -> T:
        """A reader takes no lock. If a save has come between, it reads again."""
        while True:
            before = self.versions()
            try:
                return read()
            except (InputError, OSError):
                if self.versions() == before:
                    raise

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.is_dir() and not (self.path / "versions").is_dir():  # noqa: SIM102
            if {path.name for path in self.path.iterdir()} - {LOCK}:
                raise InputError(
                    f"{self.path} holds files that are no learner's. Name another folder."
                )
        with exclusive(self.path, f"Another process is updating {self.path}. Try again after it."):
            yield

    def add(
        self,
        description: dict[str, Any],
        *,
        write_backbone: Callable[[Path], None],
        arrays: dict[str, np.ndarray],
        kept: list[Version],
    ) -> int:
        """Make a new version current, and delete those not `kept`. The caller holds the lock."""
        earlier = self.versions()
        number = earlier[-1].number + 1 if earlier else 1
        for leftover in self.path.glob(f"versions/*{PARTIAL}"):
            shutil.rmtree(leftover)
        with atomic_folder(self.path / "versions" / f"{number:06d}") as folder:
            write_backbone(folder / "backbone.keras")
            np.savez(folder / "state.npz", allow_pickle=False, **arrays)
            digests = {name: _digest(folder / name) for name in _FILES}
            header = {"format_version": FORMAT_VERSION, "digests": digests}
            write_json(folder / "learner.json", header | description)
        for version in earlier:
            if version not in kept:
                self._remove(version)
        return number

    def roll_back(self) -> None:
        with self.locked():
            self.version(previous=True)
            self._remove(self.version())

    def _remove(self, version: Version) -> None:
        with writing(self.path):
            shutil.rmtree(version.path.rename(version.path.with_suffix(PARTIAL)))
