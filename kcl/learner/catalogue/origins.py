"""The folders, tables and batches from which photos have come."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kcl.learner.catalogue.statements import Record, Statement, sightings_in
from kcl.pipelines.images.pixels import is_path
from kcl.pipelines.paths import absolute, local_path


class Origin(NamedTuple):
    """A source. The kind "earlier" stands for all of a run, and of formats 1 to 3."""

    kind: Literal["folder", "table", "batch", "earlier"]
    place: str | None = None  # the folder, the table's file, or where a batch's files lie

    @classmethod
    def of(cls, given: Any, files: Iterable[str | None]) -> "Origin":
        folders = {os.path.dirname(file) for file in files if file}  # noqa: PTH120
        if not folders:
            return cls("batch")
        if not is_path(given):
            return cls("batch", os.path.commonpath([*map(absolute, folders)]))
        place = local_path(given, "The data")
        return cls("folder" if place.is_dir() else "table", absolute(place))

    @property
    def folder(self) -> str:
        """Where its paths start."""
        return (
            str(Path(self.place).parent)
            if self.kind == "table" and self.place
            else self.place or ""
        )

    def is_same(self, other: "Origin") -> bool:
        """Compares two sources, of which one may have been reached through a link."""
        if self.kind != other.kind or not (self.place and other.place):
            return self == other
        return os.path.realpath(self.place) == os.path.realpath(other.place)

    def relative(self, file: str) -> str:
        """Shortens the path of a file that would move with it: one in its folder or beside that."""
        file = absolute(file)
        folder = self.folder
        if folder and file.startswith(folder + os.sep):
            return file[len(folder) + 1 :]
        is_beside = folder and Path(file).is_relative_to(Path(folder).parent)
        return os.path.relpath(file, folder) if is_beside else file

    def files(self, statement: Statement) -> list[str]:
        folder = self.folder
        return [os.path.normpath(os.path.join(folder, path)) for path in statement.paths]  # noqa: PTH118


Origins = dict[int, Origin]  # by the numbers that statements name them with


def numbered(origins: Origins, origin: Origin) -> tuple[Origins, int]:
    """Returns the origins with this one among them, and its number."""
    same = (number for number, known in origins.items() if known.is_same(origin))
    number = next(same, max(origins, default=-1) + 1)
    return origins | {number: origin}, number


def files_of(statements: Iterable[Statement], origins: Origins) -> list[str]:
    return [
        file
        for statement in statements
        if statement.source is not None
        for file in origins[statement.source].files(statement)
    ]


def path_of(record: Record, origins: Origins) -> str | None:
    """Returns a photo's newest file that is there, or else its newest."""
    files = files_of(reversed(sightings_in(record)), origins)
    if len(files) < 2:
        return files[0] if files else None
    return next(filter(os.path.isfile, files), files[0])


def lying_in(folder: str) -> Callable[[str], bool]:
    """Returns a test of whether a file lies in a folder. Either may be named through a link."""
    target = os.path.realpath(folder)

    @functools.cache
    def is_within(directory: str) -> bool:
        if os.path.realpath(directory) == target:
            return True
        above = str(Path(directory).parent)
        return above != directory and is_within(above)

    return lambda file: is_within(os.path.dirname(file))  # noqa: PTH120
