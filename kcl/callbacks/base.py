"""Keras callbacks that also know of tasks."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import keras

from kcl.engine.checkpoints import Progress
from kcl.engine.evaluation import Evaluation
from kcl.pipelines.stream import TaskStream

if TYPE_CHECKING:
    from kcl.experiments.run import Run

Logs = dict[str, float]


class RunCallback(keras.callbacks.Callback):
    run: "Run"

    @contextlib.contextmanager
    def watching(self, run: "Run") -> Iterator[None]:
        """Spans the training, however it ends."""
        self.run = run
        yield

    def on_task_begin(self, stage: range, stream: TaskStream) -> None:
        """Also called when a task is resumed. `stage` holds the tasks that are trained together."""

    def on_task_end(self, stage: range, evaluation: Evaluation) -> None:
        """Called after the evaluation, which `run.scores()` already includes."""


class Clock(keras.callbacks.Callback):
    """Keeps a task's progress up to date for the callbacks that follow it."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress, self._last = progress, time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        progress, now = self._progress, time.perf_counter()
        progress.total_steps += batch + 1 - progress.step
        progress.step = batch + 1
        progress.train_seconds += now - self._last
        self._last = now
