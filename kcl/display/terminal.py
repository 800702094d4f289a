"""Terminal output in which users' names stay plain text."""

import contextlib
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TypeVar

from rich import progress
from rich.console import Console
from tabulate import tabulate

_SECONDS_BETWEEN_LINES = 30
_NARROWEST_COLUMN = 14  # holds a mean with its deviation

T = TypeVar("T")


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In a terminal, long headings and cells are folded so that the table fits."""
    rows = list(rows)

    def table(widest_column: int | None) -> str:
        return tabulate(
            rows,
            headings,
            colalign=["left", *["right"] * (len(headings) - 1)] if rows else None,
            disable_numparse=True,
            maxcolwidths=widest_column if rows else None,
            maxheadercolwidths=widest_column,
        )

    text = table(None)
    width = shutil.get_terminal_size().columns
    if sys.stdout.isatty() and max(len(line) for line in text.splitlines()) > width:
        text = table(max(_NARROWEST_COLUMN, width // len(headings) - 4))
    console().print(text)


class ProgressBar:
    """A progress bar, or a plain line now and then if the output is piped."""

    def __init__(
        self, output: Console, unit: str = "step", first_line_after: float = _SECONDS_BETWEEN_LINES
    ) -> None:
        self._console = output
        self._unit = unit
        self._first_line_after = first_line_after
        self._pause = first_line_after
        self._done = 0
        self._last_line = time.monotonic()
        self._first_call: tuple[float, int] | None = None
        self.seconds_left: float | None = None
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[status]}"),
            console=output,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),  # what is piped must reach its pipe
            refresh_per_second=4,
        )
        self._row = self._bar.add_task("", status="")

    def shown(self) -> contextlib.AbstractContextManager:
        return self._bar if self._console.is_terminal else contextlib.nullcontext()

    def print(self, line: str) -> None:
        """A line that stays, above the bar."""
        self._console.print(line)
        self._last_line = time.monotonic()

    def advance(self, title: str, *, done: int, total: int, note: str = "", unit: str = "") -> None:
        now = time.monotonic()
        if done <= self._done or self._first_call is None:  # another pass begins
            self._first_call = None
            self._last_line = now
            self._pause = self._first_line_after
        self._done = done
        # The first call includes tracing, which says nothing about the rest.
        self._first_call = self._first_call or (now, done)
        since, done_then = self._first_call
        notes = [note] if note else []
        if done > done_then:
            self.seconds_left = (now - since) * (total - done) / (done - done_then)
            notes.append(f"{timedelta(seconds=round(self.seconds_left))} left")
        status = ", ".join(notes)
        self._bar.update(self._row, description=title, completed=done, total=total, status=status)
        if not self._console.is_terminal and now - self._last_line >= self._pause:
            self.print(f"  {title}, {unit or self._unit} {done}/{total}: {status}")
            self._pause = min(2 * self._pause, _SECONDS_BETWEEN_LINES)


def counted(files: Iterable[T], title: str, total: int) -> Iterator[T]:
    """The files, with their progress on standard error."""
    bar = ProgressBar(console(stderr=True), unit="file", first_line_after=2)
    with bar.shown():
        for done, file in enumerate(files, 1):
            bar.advance(title, done=done, total=total)
            yield file
