"""From a table of paths and labels to rows."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from PIL import Image

from kcl.errors import InputError, first_few
from kcl.pipelines.datasets import columns as finding_columns
from kcl.pipelines.datasets import grids
from kcl.pipelines.datasets.columns import MARKS, Columns, NoLabels, TableOptions
from kcl.pipelines.datasets.finding import Finder
from kcl.pipelines.datasets.names import by_number, normalize, whole_number
from kcl.pipelines.datasets.rows import NO_LABEL, Row, grouped, split_named
from kcl.pipelines.limits import check_limit
from kcl.pipelines.paths import local_path

# What spreadsheets, pandas, R and databases write where a value is missing.
_MISSING = re.compile(r"|#N/?A|#[A-Z/0]+[!?]|nan|NaN|NAN|<NA>|NA|[Nn]/[Aa]|NULL|[Uu]nlabell?ed")
_LIST = re.compile(r"\[.*\]|\{.*:.*\}")
_LONGEST_CELL = 1000
_DATE = re.compile(r"\d{1,2}[-. ]+[^\W\d]{3}|[^\W\d]{3}-\d\d|\d+[-/.]\d+[-/.]\d+( [\d:]+)?")
_MOST_MISSING_FILES = 10


def _without_apostrophe(cell: str) -> str:
    """`kcl predict` writes one before what a spreadsheet would take for a formula."""
    return re.sub(r"^'(?=[=+@\t\r-])", "", cell)


def _image_in(cell: Any) -> Any:
    """Returns the image that a cell holds, or None for one that is text or a number."""
    image = cell.get("bytes") if isinstance(cell, dict) else cell
    return (
        image if isinstance(image, bytes | Image.Image) or getattr(image, "ndim", 0) > 1 else None
    )


def holds_images(table: Any, options: TableOptions) -> bool:
    columns = grids.as_mapping(table)
    place = finding_columns.path_column_in([*map(str, columns)], options)
    return place is not None and _image_in(next(iter([*columns.values()][place]), None)) is not None


@dataclass(frozen=True)
class TableReader:
    options: TableOptions
    known: Collection[str]  # the classes that exist already
    names: dict[int, str]  # for integer labels
    skip_unreadable: bool = False
    groups: dict[str, str] = field(default_factory=dict)  # by path, of the rows read so far
    spellings: dict[int, str] = field(default_factory=dict)  # the first of each new number

    def of_file(self, table: Path, split: str = "train") -> Iterator[Row]:
        """`split` holds where no column gives one."""
        readings = grids.of_file(table)
        if table.suffix.lower() == ".xlsx":
            readings = self._only_sheet(readings, table)
        return self._rows(readings, str(table), table.parent, table.stem, split)

    def of_columns(self, columns: Any) -> Iterator[Row]:
        return self._rows([grids.of_columns(columns)], "The table", Path(), "", "train")

    def of_images(self, table: Any) -> dict[str, tuple[list[Any], list[str]]]:
        """Returns each split's images and labels, from a table that holds the images themselves."""
        values = grids.as_mapping(table)
        name = [*values][finding_columns.path_column_in([*map(str, values)], self.options) or 0]
        images = [*map(_image_in, values[name])]
        numbered = grids.of_columns(values | {name: range(len(images))})
        grid, columns = finding_columns.find([numbered], self.options, "The table")
        rows = (
            self._entry(cells, columns, f"The table, line {number}", "train")
            for number, cells in grid()
            if number >= columns.first_line
        )
        return {
            split: (
                [images[int(row)] for rows in listing.values() for row in rows],
                [label for label, rows in listing.items() for _ in rows],
            )
            for split, listing in grouped(rows).items()
            if listing
        }

    def has_labels(self, table: Path) -> bool:
        """Captions and predictions are none."""
        try:
            _, columns = finding_columns.find(grids.of_file(table), self.options, str(table))
        except NoLabels:
            return False
        return not columns.are_predictions

    def _only_sheet(self, sheets: list[grids.Grid], table: Path) -> list[grids.Grid]:
        usable = []
        for sheet in sheets:
            try:
                usable.append(finding_columns.find([sheet], self.options, str(table))[0])
            except NoLabels:
                continue
        if len(usable) > 1:
            raise InputError(f"{table} has {len(usable)} sheets of labels. Keep one in each file.")
        return usable or sheets

    def _rows(
        self, readings: list[grids.Grid], title: str, folder: Path, name: str, usual_split: str
    ) -> Iterator[Row]:
        """A file that is listed twice counts once."""
        grid, columns = finding_columns.find(readings, self.options, title)
        if self.options.images_dir:
            folder = local_path(self.options.images_dir, "images_dir")
            if not folder.is_dir():
                raise InputError(f"images_dir is {folder}, which is not a folder.")
        finder = Finder(folder, settled=bool(self.options.images_dir), title=title, table_name=name)
        splits = _splits_by_folder(grid, columns, folder) if usual_split == "train" else {}
        rows: dict[str, Row] = {}
        missing = []
        has_unlabelled = False
        for number, cells in grid():
            if number < columns.first_line or cells == columns.header:
                continue
            where = f"{title}, line {number}"
            by_folder = splits.get(cells[columns.path] if len(cells) > columns.path else "")
            written, label, split = self._entry(cells, columns, where, by_folder or usual_split)
            if label is None:
                has_unlabelled = True
                yield Row(written, None, split)
                continue
            file = finder.find(written, split)
            if file is None and not self.skip_unreadable:
                missing.append(f"{finder.as_written(written)} (No such file)")
                if len(missing) == _MOST_MISSING_FILES:
                    break
            row = Row(str(file or finder.as_written(written)), label, split)
            if columns.group is not None and any(cells[columns.group : columns.group + 1]):
                self.groups[row.path] = _without_apostrophe(cells[columns.group])
            earlier = rows.setdefault(row.path, row)
            if earlier != row:
                kind = "label" if earlier.label != label else "split"
                raise InputError(
                    f"{where} gives {written} the {kind} {getattr(row, kind)!r}, and an earlier "
                    f"line {getattr(earlier, kind)!r}. Keep one."
                )
            check_limit("images", len(rows))
        if missing:
            raise InputError(
                f"{title} lists files that are not there, such as {first_few(missing[:3])}.\n"
                "Correct the paths, or give the folder that they start at as images_dir."
            )
        if not (rows or has_unlabelled):
            raise InputError(f"{title} lists no images. Give a path and a label in each row.")
        yield from rows.values()

    def _entry(self, cells: list[str], columns: Columns, where: str, usual_split: str) -> Row:
        if any(cells[len(columns.header) :]):
            raise InputError(
                f"{where} has more cells than the rows before it. Put a name that holds a "
                "delimiter in double quotes."
            )
        cells = cells + [""] * len(columns.header)
        path = _without_apostrophe(cells[columns.path])
        label = _marked(cells, columns, where) if columns.label is None else cells[columns.label]
        split = _split(cells, columns, where) or usual_split
        if re.search("[\r\n]", path + label):
            raise InputError(f"{where} has a cell that runs over several lines. Close its quotes.")
        if max(len(path), len(label)) > _LONGEST_CELL:
            raise InputError(f"{where} has a path or a label of over {_LONGEST_CELL} characters.")
        if _LIST.fullmatch(label) and label not in self.known:
            raise InputError(f"{where} has the list {label:.40}. Write one label for each image.")
        if not path:
            raise InputError(f"{where} has no path. Fill in or remove it.")
        is_unnamed = label == NO_LABEL and bool(self.names) and -1 not in self.names
        if not (_MISSING.fullmatch(label) or is_unnamed) or label in self.known:
            return Row(path, self._class_name(label, columns, where), split)
        if split == "train":
            written = f", but {label!r}" if label else ""
            raise InputError(f"{where} has no label{written}. Fill in or remove it.")
        return Row(path, None, split)

    def _class_name(self, label: str, columns: Columns, where: str) -> str:
        name = normalize(label if label in self.known else _without_apostrophe(label))
        number = whole_number(name)
        if number is not None and self.names:
            if number not in self.names:
                raise InputError(f"{where} has the label {number}, which class_names lacks.")
            return self.names[number]
        if name in self.known:
            return name
        if number is not None:
            spelled = self.spellings.setdefault(number, re.split("[.,]", name)[0])
            return self._known_numbers.get(number, spelled)
        if columns.are_predictions and (_DATE.fullmatch(name) or self._is_known_fraction(name)):
            raise InputError(
                f"{where} has the label {name!r}, which a spreadsheet may have made of a class's "
                "name. Format that column as text, and write the name again."
            )
        return name

    @cached_property
    def _known_numbers(self) -> dict[int, str]:
        return by_number(self.known)

    def _is_known_fraction(self, name: str) -> bool:
        """Such as 1.5 or 1,5 where the class is 1.50."""
        shortest = name.replace(",", ".").rstrip("0")
        return "." in shortest and any(known.rstrip("0") == shortest for known in self.known)


def _splits_by_folder(grid: grids.Grid, columns: Columns, start: Path) -> dict[str, str]:
    """Returns each path's split, if a table without splits lists train/ beside test/."""
    labels = {
        cells[columns.path]: None if columns.label is None else cells[columns.label]
        for number, cells in (grid() if columns.split is None else ())
        if number >= columns.first_line and len(cells) > max(columns.path, columns.label or 0)
    }
    start = start.absolute()
    folders = {path: (start / path.replace("\\", "/")).parts[:-1] for path in labels}
    levels = (set(names) for names in zip(*folders.values(), strict=False))
    shared = sum(1 for _ in takewhile(lambda names: len(names) == 1, levels))  # those say nothing
    splits = {}
    for path, label in labels.items():
        written = path.count("/") + path.count("\\")
        innermost_first = folders[path][shared:][::-1][:written]
        named = (split_named(folder) for folder in innermost_first if folder != label)
        splits[path] = next(filter(None, named), "train")
    return splits if "train" in splits.values() else {}


def _marked(cells: list[str], columns: Columns, where: str) -> str:
    """The class whose column has a 1, or nothing."""
    marks = [MARKS.get(cells[column].lower()) for column in columns.classes]
    if None in marks or marks.count(True) > 1:
        raise InputError(
            f"{where} must have a 1 in one class's column, and 0 in the others. kcl takes one "
            "label for each image."
        )
    return columns.header[columns.classes[marks.index(True)]] if True in marks else ""


def _split(cells: list[str], columns: Columns, where: str) -> str | None:
    if columns.split is None:
        return None
    value = cells[columns.split]
    if columns.marks_validation and value.lower() in MARKS:
        return "validation" if MARKS[value.lower()] else "train"
    split = split_named(value)
    if split is None:
        raise InputError(
            f"{where} has the split {value!r:.40}. Write train, validation or test there, or "
            f"rename the column {columns.header[columns.split]!r}."
        )
    return split
