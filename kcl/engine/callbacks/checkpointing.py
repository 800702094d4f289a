"""Saves a run as it goes, and when a signal asks it to stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from kcl.engine.callbacks.run_callback import Logs, RunCallback, WatchedRun
from kcl.engine.evaluation import Evaluation
from kcl.errors import Stopped
from kcl.store.checkpoints import Checkpoints


class Checkpointing(RunCallback):
    """A signal during training waits for the call to end, and then the run is saved.

    A phase's last step is always saved. So during the evaluation after a task, which can be
    long, a lone process has nothing to lose and stops at once.
    """

    def __init__(self, checkpoints: Checkpoints, before_saving: Callable = lambda: None) -> None:
        super().__init__()
        self._checkpoints = checkpoints
        self._before_saving = before_saving
        self._signal = 0
        self._unsaved_steps = False

    @contextlib.contextmanager
    def watching(self, run: WatchedRun) -> Iterator[None]:
        self.run = run
        self._saved_at = time.monotonic()
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        before = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            if run.progress.tasks_done == 1 and not self._checkpoints.base_task.exists():
                self._save_borrowed_base_task()
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _save_borrowed_base_task(self) -> None:
        if self.run.progress.step == 0:
            self._save()

    def _on_signal(self, number: int, frame: Any) -> None:
        insisting = self._signal == number == signal.SIGINT
        if insisting or not (self._unsaved_steps or self.run.cluster.workers > 1):
            raise Stopped(number)
        self._signal = number

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._unsaved_steps = True

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        minutes = (time.monotonic() - self._saved_at) / 60
        due = minutes >= self.run.experiment.execution.checkpoint_minutes
        self._save_and_stop_as_needed(due or not self.steps_left_in_phase)

    def on_task_end(self, stage: range, evaluation: Evaluation) -> None:
        self._save_and_stop_as_needed(due=True)

    def _save_and_stop_as_needed(self, due: bool) -> None:
        stop = self.run.cluster.largest(self._signal)
        if due or stop:
            self._save()
        if stop:
            self.run.cluster.largest(0)  # no worker leaves before the chief has saved
            raise Stopped(stop)
        if due and self._signal and self.run.cluster.workers == 1:  # it came during the save
            raise Stopped(self._signal)

    def _save(self) -> None:
        if self.run.cluster.is_chief:
            self._before_saving()
            self._checkpoints.save(self.run.checkpoint())
        self._saved_at = time.monotonic()
        self._unsaved_steps = False
