"""Checkpoints: one `.npz` each, of arrays and a JSON entry."""

import json
import logging
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kcl.errors import InputError, first_line
from kcl.store import migrations
from kcl.store.atomic import atomic_file, check_format

FORMAT_VERSION = 3
DAMAGE = (zipfile.BadZipFile, EOFError, OSError, ValueError, KeyError, RuntimeError)


@dataclass
class Progress:
    """Where a run stands, and what it has measured."""

    tasks_done: int = 0
    phase: int = 0  # of the next task
    step: int = 0  # within that phase
    total_steps: int = 0
    borrowed_steps: int = 0  # those of a base task that another run trained
    train_seconds: float = 0.0
    passes: list[int] | None = field(default_factory=lambda: [0, 0])  # forwards, backwards
    accuracies: dict[str, list[Any]] = field(default_factory=dict)  # by scenario, a row a task
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)  # after the last task
    anytime: dict[str, list[Any]] = field(default_factory=dict)  # (step, tasks done, row) each
    untrained: list[float] = field(default_factory=list)  # accuracy on each task but the first
    ahead: list[float] = field(default_factory=list)  # the same, just before that task
    event_file_sizes: dict[str, int] = field(default_factory=dict)

    @property
    def lifetime_steps(self) -> int:
        return self.borrowed_steps + self.total_steps


class Checkpoint(NamedTuple):
    progress: Progress
    arrays: dict[str, np.ndarray]
    format_version: int = FORMAT_VERSION


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Raises one of `DAMAGE` unless every array matches its checksum."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        # Under NumPy 2.0 and 2.1, an earlier kcl stored that keyword of savez as an array.
        return {name: archive[name] for name in archive if name != "allow_pickle"}


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, tasks_done: int, step: int, phase: int = 0) -> Path:
        """Names sort in the order of training."""
        later = f"-then{phase:03d}" if phase else ""
        return self.folder / f"done{tasks_done:05d}{later}-step{step:09d}.npz"

    @property
    def base_task(self) -> Path:
        return self.path(1, 0)

    def _all(self) -> list[Path]:
        return sorted(self.folder.glob("done*-step*.npz"))

    def exist(self) -> bool:
        return bool(self._all())

    def save(self, checkpoint: Checkpoint) -> None:
        """Keeps this one, the one before it and the base task's."""
        progress = checkpoint.progress
        header = json.dumps({"format_version": FORMAT_VERSION, "progress": asdict(progress)})
        path = self.path(progress.tasks_done, progress.step, progress.phase)
        with atomic_file(path) as file:
            np.savez(file, allow_pickle=False, header=np.bytes_(header), **checkpoint.arrays)
        # Any that lie ahead of this one are damaged, or the run would have resumed from them.
        kept = {*[other for other in self._all() if other <= path][-2:], self.base_task}
        for other in set(self.folder.glob("done*-step*.npz*")) - kept:
            other.unlink()

    def load(self, path: Path) -> Checkpoint:
        arrays = read_arrays(path)
        header = json.loads(arrays.pop("header").item())
        check_format(path, header["format_version"], FORMAT_VERSION)
        progress = Progress(**migrations.progress(header["progress"]))
        return Checkpoint(progress, arrays, header["format_version"])

    def newest(self) -> Checkpoint | None:
        for path in reversed(self._all()):
            try:
                return self.load(path)
            except InputError:
                raise
            except DAMAGE as error:
                logging.getLogger("kcl").warning(
                    f"{path} is damaged ({first_line(error)}). Going back to the state before it."
                )
        return None
