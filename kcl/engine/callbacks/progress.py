"""What a person sees of a run or an update in the terminal."""

import contextlib
import logging
from collections.abc import Iterator

import keras

from kcl.backend.machine import accelerators
from kcl.display.terminal import ProgressBar, console, percent
from kcl.engine.callbacks.run_callback import Logs, RunCallback, WatchedRun
from kcl.engine.evaluation import Evaluation
from kcl.options.methods import SCENARIO_TITLES

_LONG_RUN_SECONDS = 30 * 60
_CALLS_FOR_AN_ESTIMATE = 5


def _title(name: str, phase: str) -> str:
    return name if phase == "learning" else f"{name}, {phase}"


def _loss(logs: Logs) -> str:
    return f"loss {logs['loss']:.3f}" if logs else ""


class RunProgress(RunCallback):
    """A run's progress, and a line of scores after each task.

    `cpu_preset` is named once, if the run turns out to be long on a CPU.
    """

    def __init__(self, cpu_preset: str | None = None) -> None:
        super().__init__()
        self._cpu_preset = cpu_preset
        self._calls = 0

    @contextlib.contextmanager
    def watching(self, run: WatchedRun) -> Iterator[None]:
        self.run = run
        self._bar = ProgressBar(console())
        settings = run.experiment.settings()
        progress = run.progress
        self._bar.print(
            f"{settings['method']} on {settings['dataset']}: {len(run.benchmark.tasks)} tasks, "
            f"{settings['backbone']}, seed {settings['seed']}, on {run.cluster}"
        )
        if progress.tasks_done or progress.step:
            phase = f" of phase {progress.phase + 1}" if progress.phase else ""
            self._bar.print(
                f"Continuing after {progress.tasks_done} tasks and {progress.step} steps{phase}"
            )
        with self._bar.shown():
            yield

    def on_task_begin(self, stage: range) -> None:
        numbers = f"{stage.start + 1}-{stage.stop}" if len(stage) > 1 else f"{stage.stop}"
        self._task = f"Task {numbers}/{len(self.run.benchmark.tasks)}"
        planned = self.run.planned_steps.items()
        self._steps_later = sum(steps for later, steps in planned if later.stop > stage.stop)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        done = self.run.progress.total_steps
        total = done + self.steps_left_in_phase + self._steps_later
        title = _title(self._task, self.params["phase"])
        self._bar.advance(title, done=done, total=total, note=_loss(logs))
        self._calls += 1
        if self._cpu_preset and self._is_long_on_a_cpu():
            logging.getLogger("kcl").info(
                f"This run will take over half an hour. flags/{self._cpu_preset}.cfg, or "
                f"--preset={self._cpu_preset}, is a smaller setting that is meant for a CPU."
            )
            self._cpu_preset = None

    def _is_long_on_a_cpu(self) -> bool:
        if self._calls < _CALLS_FOR_AN_ESTIMATE or self._bar.seconds_left is None:
            return False
        return self._bar.seconds_left > _LONG_RUN_SECONDS and not accelerators()

    def on_task_end(self, stage: range, evaluation: Evaluation) -> None:
        parts = [
            f"{SCENARIO_TITLES[scenario]} {scores['average_accuracy']:6.2f} "
            f"(forgetting {percent(scores['forgetting']):>5})"
            for scenario, scores in self.run.scores().items()
        ]
        self._bar.print("  ".join([f"{self._task:<10}", *parts]))


class UpdateProgress(keras.callbacks.Callback):
    """An update's gradient steps, on the bar that also shows its passes over images."""

    def __init__(self, bar: ProgressBar) -> None:
        super().__init__()
        self.bar = bar
        self._steps_before_epoch = 0

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epochs_left = self.params["epochs"] - epoch

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self.bar.advance(
            _title("Update", self.params["phase"]),
            done=self._steps_before_epoch + batch + 1,
            total=self._steps_before_epoch + self._epochs_left * self.params["steps"],
            note=_loss(logs),
            unit="step",
        )

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._steps_before_epoch += self.params["steps"]
