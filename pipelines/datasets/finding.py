"""The files that a table's paths mean, where they were written on another system or cut short."""

import contextlib
import os
import re
import unicodedata
from pathlib import Path

from kcl.errors import InputError, first_few
from kcl.pipelines.datasets.layouts import named_as_image, subfolders
from kcl.pipelines.datasets.names import whole_number
from kcl.pipelines.datasets.rows import split_named


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Finder:
    """Paths start at `folder`. Unless that is `settled`, they may start nearby instead."""

    def __init__(self, folder: Path, *, settled: bool, title: str, table_name: str = "") -> None:
        self._folder = folder
        self._nearby = [] if settled else [*subfolders(folder), folder.absolute().parent, Path()]
        self._is_settled = settled
        self._foreign_folders: int | None = None
        self._title = title
        self._table_name = table_name
        self._starts: dict[str, Path] = {}
        self._indexes: dict[Path, dict[str, list[str]]] = {}

    def as_written(self, written: str) -> Path:
        return self._folder / _portable(written)

    def find(self, written: str, split: str) -> Path | None:
        """The first path of a split that is found decides where all of them start."""
        path = _portable(written)
        found = self._within(self._starts.get(split, self._folder), path)
        if self._is_settled and not found and re.match(r"/|\w+:/", str(path)):
            return self._from_another_machine(path)
        if found or path.is_absolute() or split in self._starts:
            if found and not path.is_absolute():
                self._starts.setdefault(split, self._folder)
            return found
        matches = {start: self._within(start, path) for start in self._nearby}
        starts = list({file.resolve(): start for start, file in matches.items() if file}.values())
        if len(starts) > 1:
            meant = split_named(self._table_name) or split
            starts = [start for start in starts if split_named(start.name) == meant] or starts
        if len(starts) > 1:
            raise InputError(
                f"{self._title} lists {written}, which lies in {first_few([*map(str, starts)])}. "
                "Say with images_dir which is meant."
            )
        if not starts:
            return None
        self._starts[split] = starts[0]
        return matches[starts[0]]

    def _from_another_machine(self, path: Path) -> Path | None:
        """Drops the leading folders of a path. The first path that is found decides how many."""
        known = self._foreign_folders
        for count in range(1, len(path.parts)) if known is None else [known]:
            if found := self._within(self._folder, Path(*path.parts[count:])):
                self._foreign_folders = count
                return found
        return None

    def _within(self, start: Path, path: Path) -> Path | None:
        if os.path.isfile(start / path):  # noqa: PTH113 (it never raises)
            return start / path
        for part in path.parts:
            if part == ".." or part == path.anchor:
                start /= part
                continue
            index = self._index(start)
            names = index.get(_folded(part)) or index.get(f"number {whole_number(part)}") or []
            names = [part] if part in names else names
            if len(names) > 1:
                raise InputError(
                    f"{self._title} lists {path}, and {start} holds {first_few(names)}. Write "
                    "the name exactly, with its extension."
                )
            if not names:
                return None
            start /= names[0]
        return start if start.is_file() else None

    def _index(self, folder: Path) -> dict[str, list[str]]:
        """Its entries by their folded names, and its images also by their stems and numbers."""
        if folder not in self._indexes:
            index = self._indexes[folder] = {}
            with contextlib.suppress(OSError):
                for entry in sorted(folder.iterdir()):
                    keys = [_folded(entry.name)]
                    if named_as_image(entry):
                        keys.append(_folded(entry.stem))
                        if entry.stem.isdecimal():  # a spreadsheet drops an id's leading zeros
                            keys.append(f"number {int(entry.stem)}")
                    for key in keys:
                        index.setdefault(key, []).append(entry.name)
        return self._indexes[folder]


def _portable(written: str) -> Path:
    written = written.replace("\\", "/")
    return Path(os.path.expanduser(written)) if written.startswith("~/") else Path(written)  # noqa: PTH111
