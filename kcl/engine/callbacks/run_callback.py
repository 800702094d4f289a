"""Keras callbacks that also know of tasks."""

import contextlib
from collections.abc import Iterator
from typing import Any, Protocol

import keras

from kcl.backend.strategies import Cluster
from kcl.engine.evaluation import Evaluation
from kcl.options.experiment import ExperimentOptions
from kcl.pipelines.benchmarks.tasks import Benchmark
from kcl.store.checkpoints import Checkpoint, Progress

Logs = dict[str, float]


class WatchedRun(Protocol):
    experiment: ExperimentOptions
    benchmark: Benchmark
    cluster: Cluster
    progress: Progress
    planned_steps: dict[range, int]  # of each stage's main phase

    def scores(self) -> dict[str, dict[str, Any]]: ...
    def curves(self) -> dict[str, float]: ...
    def checkpoint(self) -> Checkpoint: ...


class RunCallback(keras.callbacks.Callback):
    run: WatchedRun

    @contextlib.contextmanager
    def watching(self, run: WatchedRun) -> Iterator[None]:
        """Spans the training, however it ends."""
        self.run = run
        yield

    def on_task_begin(self, stage: range) -> None:
        """Also called when a task is resumed. `stage` holds the tasks that are trained together."""

    def on_task_end(self, stage: range, evaluation: Evaluation) -> None:
        """Called after the evaluation, which `run.scores()` already includes."""

    @property
    def steps_left_in_phase(self) -> int:
        return self.params["epochs"] * self.params["steps"] - self.run.progress.step
