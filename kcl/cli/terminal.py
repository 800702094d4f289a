"""What a person sees of a run or an update in the terminal."""

import contextlib
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import keras
from rich import progress as bars
from rich.console import Console

from kcl.cli.tables import console, percent, print_table
from kcl.engine.callbacks.run_callback import Logs, RunCallback, WatchedRun
from kcl.engine.evaluation import Evaluation
from kcl.experiments.reports import formats
from kcl.experiments.reports.tables import scores_of_run
from kcl.options.methods import SCENARIO_TITLES

_SECONDS_BETWEEN_LINES = 30

T = TypeVar("T")


class _Bar:
    """A progress bar, or a plain line now and then if the output is piped."""

    def __init__(self, output: Console, unit: str = "step") -> None:
        self._console, self._unit, self.last_line = output, unit, time.monotonic()
        self._first_call: tuple[float, int] | None = None
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[status]}"),
            console=output,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),  # what is piped must reach its pipe
            refresh_per_second=4,
        )
        self._row = self._bar.add_task("", status="")

    def shown(self) -> contextlib.AbstractContextManager:
        return self._bar if self._console.is_terminal else contextlib.nullcontext()

    def advance(self, title: str, phase: str, done: int, total: int, logs: Logs) -> None:
        now, title = time.monotonic(), title if phase == "learning" else f"{title}, {phase}"
        # The first call includes tracing, which says nothing about the rest.
        since, steps_then = self._first_call = self._first_call or (now, done)
        status = f"loss {logs['loss']:.3f}" if logs else ""
        if done > steps_then:
            left = (now - since) * (total - done) / (done - steps_then)
            status += f"{', ' * bool(status)}{timedelta(seconds=round(left))} left"
        self._bar.update(self._row, description=title, completed=done, total=total, status=status)
        if not self._console.is_terminal and now - self.last_line >= _SECONDS_BETWEEN_LINES:
            self._console.print(f"  {title}, {self._unit} {done}/{total}: {status}")
            self.last_line = now


class Terminal(RunCallback):
    """A run's progress, and a line of scores after each task."""

    @contextlib.contextmanager
    def watching(self, run: WatchedRun) -> Iterator[None]:
        self.run, self._console = run, console()
        settings, progress = run.experiment.settings(), run.progress
        self._console.print(
            f"{settings['method']} on {settings['dataset']}: {len(run.benchmark.tasks)} tasks, "
            f"{settings['backbone']}, seed {settings['seed']}, on {run.cluster}"
        )
        if progress.tasks_done or progress.step:
            self._console.print(
                f"Continuing after {progress.tasks_done} tasks and {progress.step} steps"
                + (f" of phase {progress.phase + 1}" if progress.phase else "")
            )
        self._bar = _Bar(self._console)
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
        self._bar.advance(self._task, self.params["phase"], done, total, logs)

    def on_task_end(self, stage: range, evaluation: Evaluation) -> None:
        parts = [
            f"{SCENARIO_TITLES[scenario]} {scores['average_accuracy']:6.2f} "
            f"(forgetting {percent(scores['forgetting']):>5})"
            for scenario, scores in self.run.scores().items()
        ]
        self._console.print("  ".join([f"{self._task:<10}", *parts]))
        self._bar.last_line = time.monotonic()


def print_results(results: dict[str, Any], run_dir: Path) -> None:
    table = scores_of_run(results)
    print()
    print_table(table.headings, [[*map(formats.text, row)] for row in table.rows])
    timing = results["timing"]
    print(f"\n{timing['steps']} steps in {timedelta(seconds=round(timing['train_seconds']))}")
    if (cost := results.get("cost")) and cost["forward_passes"] is not None:
        print(
            f"{cost['forward_passes']:,} images forwards and {cost['backward_passes']:,} "
            f"backwards; {cost['stored_bytes'] / 1e6:.2f} MB stored"
        )
    print(f"Results:     {run_dir / 'results.json'}")
    print(f"TensorBoard: {_tensorboard()} --logdir {shlex.quote(str(run_dir))}")


def _tensorboard() -> str:
    """The command, also where its environment is not activated, as under `make quickstart`."""
    beside_python = Path(sys.executable).with_name("tensorboard")
    if shutil.which("tensorboard") == str(beside_python) or not beside_python.exists():
        return "tensorboard"
    return shlex.quote(str(beside_python).removeprefix(f"{Path.cwd()}{os.sep}"))


class UpdateProgress(keras.callbacks.Callback):
    """An update's progress, on standard error."""

    def __init__(self) -> None:
        super().__init__()
        self.bar, self._steps_before_epoch = _Bar(console(stderr=True)), 0

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epochs_left = self.params["epochs"] - epoch

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        before = self._steps_before_epoch
        total = before + self._epochs_left * self.params["steps"]
        self.bar.advance("Update", self.params["phase"], before + batch + 1, total, logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._steps_before_epoch += self.params["steps"]


def counted(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """The items, with their progress on standard error."""
    bar = _Bar(console(stderr=True), "file")
    with bar.shown():
        for done, item in enumerate(items, 1):
            bar.advance(title, "learning", done, total, {})
            yield item
