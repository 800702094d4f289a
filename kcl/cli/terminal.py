"""What a person sees of a run in the terminal."""

import contextlib
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
from rich import progress as bars

from kcl.callbacks.base import Logs, RunCallback
from kcl.cli.tables import console, percent, print_table
from kcl.engine.evaluation import Evaluation
from kcl.options.methods import SCENARIO_TITLES, SCENARIOS
from kcl.pipelines.stream import TaskStream

if TYPE_CHECKING:
    from kcl.experiments.run import Run

_SECONDS_BETWEEN_LINES = 30
_SCORES = {
    "average_accuracy": "Average accuracy over tasks",
    "final_accuracy": "Final accuracy over images",
    "average_incremental_accuracy": "Average incremental accuracy",
    "forgetting": "Forgetting",
    "backward_transfer": "Backward transfer",
}


class Terminal(RunCallback):
    """A progress bar, or a plain line now and then if the output is piped; and a line a task."""

    @contextlib.contextmanager
    def watching(self, run: "Run") -> Iterator[None]:
        self.run, self._console = run, console()
        settings, progress = run.experiment.settings(), run.progress
        self._console.print(
            f"{settings['method']} on {settings['dataset']}: {len(run.benchmark.tasks)} tasks, "
            f"{settings['backbone']}, seed {settings['seed']}"
        )
        if progress.tasks_done or progress.step:
            self._console.print(
                f"Continuing after {progress.tasks_done} tasks and {progress.step} steps"
            )
        self._last_line = time.monotonic()
        self._first_call: tuple[float, int] | None = None
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[status]}"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
        )
        self._row = self._bar.add_task("", status="")
        with self._bar if self._console.is_terminal else contextlib.nullcontext():
            yield

    def on_task_begin(self, stage: range, stream: TaskStream) -> None:
        numbers = f"{stage.start + 1}-{stage.stop}" if len(stage) > 1 else f"{stage.stop}"
        self._task = f"Task {numbers}/{len(self.run.benchmark.tasks)}"
        progress, planned = self.run.progress, self.run.planned_steps.items()
        ahead = sum(steps for later, steps in planned if later.stop > progress.tasks_done)
        self._total = progress.total_steps + ahead - progress.step
        self._bar.update(self._row, description=self._task, total=self._total)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        now, done = time.monotonic(), self.run.progress.total_steps
        # The first call includes tracing, which says nothing about the rest.
        since, steps_then = self._first_call = self._first_call or (now, done)
        status = f"loss {logs['loss']:.3f}" if logs else ""
        if done > steps_then:
            left = (now - since) * (self._total - done) / (done - steps_then)
            status += f", {timedelta(seconds=round(left))} left"
        self._bar.update(self._row, completed=done, status=status)
        if not self._console.is_terminal and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._console.print(f"  {self._task}, step {done}/{self._total}: {status}")
            self._last_line = now

    def on_task_end(self, stage: range, evaluation: Evaluation) -> None:
        parts = [
            f"{SCENARIO_TITLES[scenario]} {scores['average_accuracy']:6.2f} "
            f"(forgetting {percent(scores['forgetting']):>5})"
            for scenario, scores in self.run.scores().items()
        ]
        self._console.print("  ".join([f"{self._task:<10}", *parts]))
        self._last_line = time.monotonic()


def print_results(results: dict[str, Any], run_dir: Path) -> None:
    scenarios = [scenario for scenario in SCENARIOS if scenario in results]
    print()
    print_table(
        [
            f"On the {results['evaluated_on']} split, in percent",
            *map(SCENARIO_TITLES.__getitem__, scenarios),
        ],
        [[title, *(percent(results[s][key]) for s in scenarios)] for key, title in _SCORES.items()],
    )
    timing = results["timing"]
    print(f"\n{timing['steps']} steps in {timedelta(seconds=round(timing['train_seconds']))}")
    print(f"Results:     {run_dir / 'results.json'}")
    print(f"TensorBoard: {_tensorboard()} --logdir {shlex.quote(str(run_dir))}")


def _tensorboard() -> str:
    """The command, also where its environment is not activated, as under `make quickstart`."""
    beside_python = Path(sys.executable).with_name("tensorboard")
    if shutil.which("tensorboard") == str(beside_python) or not beside_python.exists():
        return "tensorboard"
    return shlex.quote(str(beside_python).removeprefix(f"{Path.cwd()}{os.sep}"))


class UpdateProgress(keras.callbacks.Callback):
    """A line now and then, for an update that takes long."""

    def __init__(self) -> None:
        super().__init__()
        self._last_line = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            print(
                f"step {batch + 1}/{self.params['steps']}: loss {logs['loss']:.3f}", file=sys.stderr
            )
            self._last_line = time.monotonic()
