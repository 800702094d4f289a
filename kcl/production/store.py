"""A learner's folder: numbered versions, of which the highest is current.

    versions/000002/learner.json     classes, options, history
    versions/000002/backbone.keras   the network with its preprocessing
    versions/000002/state.npz        the method's arrays, the memory, held-out features

A version appears, and goes, by one rename.
"""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kcl.encoders.spec import CustomObjects, load_model
from kcl.engine.checkpoints import DAMAGE, read_arrays
from kcl.pipelines.errors import InputError, first_line
from kcl.storage import LOCK, PARTIAL, atomic_folder, exclusive, read_json, write_json, writing

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Version:
    path: Path

    def description(self) -> dict[str, Any]:
        return read_json(self.path / "learner.json", FORMAT_VERSION)

    def backbone(self, custom_objects: CustomObjects) -> keras.Model:
        return load_model(self.path / "backbone.keras", custom_objects)

    def arrays(self) -> dict[str, np.ndarray]:
        try:
            return read_arrays(self.path / "state.npz")
        except DAMAGE as error:
            raise InputError(
                f"{self.path / 'state.npz'} is damaged ({first_line(error)}). "
                "Go back to the previous version, or restore a copy."
            ) from error


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path

    def versions(self) -> list[Version]:
        """Oldest first."""
        return [Version(path) for path in sorted(self.path.glob("versions/" + "[0-9]" * 6))]

    def version(self, previous: bool = False) -> Version:
        versions = self.versions()
        if not versions:
            inner = " Did you mean its model folder?" if (self.path / "model").is_dir() else ""
            raise InputError(f"{self.path} holds no saved learner.{inner}")
        if previous and len(versions) == 1:
            raise InputError(f"{self.path} holds no previous version.")
        return versions[-2 if previous else -1]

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
        self, description: dict[str, Any], backbone: keras.Model, arrays: dict, keep_previous: bool
    ) -> None:
        """Make a new version current. The caller holds the lock."""
        earlier = self.versions()
        number = int(earlier[-1].path.name) + 1 if earlier else 1
        for leftover in self.path.glob(f"versions/*{PARTIAL}*"):
            shutil.rmtree(leftover)
        with atomic_folder(self.path / "versions" / f"{number:06d}") as folder:
            write_json(folder / "learner.json", {"format_version": FORMAT_VERSION, **description})
            backbone.save(folder / "backbone.keras")
            np.savez(folder / "state.npz", allow_pickle=False, **arrays)
        for version in earlier[:-1] if keep_previous else earlier:
            self._remove(version)

    def roll_back(self) -> None:
        with self.locked():
            self.version(previous=True)
            self._remove(self.version())

    def _remove(self, version: Version) -> None:
        with writing(self.path):
            shutil.rmtree(version.path.rename(version.path.with_suffix(PARTIAL)))
