"""Which columns of a table hold the paths, the labels and the splits."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from kcl.errors import InputError, did_you_mean, first_few
from kcl.pipelines.datasets.grids import Grid, Line
from kcl.pipelines.datasets.layouts import named_as_image
from kcl.pipelines.datasets.rows import split_named

# The usual names, without case or separators. An earlier group wins over a later one.
_PATH_NAMES = (
    {"path"},
    {"filepath", "imagepath", "imgpath", "filepaths", "paths", "relativepath"},
    {"filename", "filenames", "file", "fname", "imagefile", "imagename", "imgname"},
    {"image", "images", "img", "photo", "picture"},
    {"imageid", "imgid", "idcode"},
    {"id", "name"},
)
_LABEL_NAMES = (
    {"label"},
    {"labels", "labelname", "class", "classes", "classname", "category", "categoryname", "choice"},
    {"target", "species", "breed", "diagnosis", "tag", "y"},
    {"labelid", "classid", "classindex", "categoryid"},
)
_SPLIT_NAMES = ({"split"}, {"isvalid"}, {"set", "subset", "partition", "dataset", "usage", "phase"})
EXAMPLE_COLUMNS = ("path", "label", "split", "group")  # as kcl examples writes them
_LINES_TO_LOOK_AT = 50
MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}


class TableOptions(NamedTuple):
    """What a user says where a table is ambiguous."""

    path_column: str | None = None
    label_column: str | None = None
    images_dir: str | None = None
    group_column: str | None = None


class NoLabels(InputError):
    """A table that names no class of any image."""


class Columns(NamedTuple):
    first_line: int  # of the rows
    header: list[str]
    path: int
    label: int | None  # None if each class has a column
    classes: Sequence[int] = ()
    split: int | None = None
    group: int | None = None

    @property
    def marks_validation(self) -> bool:
        """Its column of splits holds true or false, as fastai's does."""
        return self.split is not None and _key(self.header[self.split]) == "isvalid"

    @property
    def are_predictions(self) -> bool:
        return {"score", "novelty", "unknown"} <= set(self.header)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def path_column_in(header: list[str], options: TableOptions) -> int | None:
    names = [{_key(options.path_column)}] if options.path_column else _PATH_NAMES
    found = (column for group in names for column, name in enumerate(header) if _key(name) in group)
    return next(found, None)


def find(grids: list[Grid], options: TableOptions, title: str) -> tuple[Grid, Columns]:
    """The first way to read the table that gives paths and labels."""
    starts = [list(itertools.islice(grid(), _LINES_TO_LOOK_AT)) for grid in grids]
    refusals = []
    for read in (_by_header, _without_header):
        for grid, start in zip(grids, starts, strict=True):
            try:
                columns = read(start, options, title)
            except NoLabels as refusal:
                refusals.append(refusal)
                continue
            if columns is not None:
                return grid, columns
        if refusals:
            raise refusals[0]
    wanted = f"the column {options.path_column!r}" if options.path_column else "a column of paths"
    raise NoLabels(
        f"{title} has no row that names {wanted} and one of labels, and is no list of an image "
        "and a label in each line. Name its columns with path_column and label_column."
    )


def _named(header: list[str], names: Sequence[set[str]], option: str, title: str) -> int | None:
    for group in names:
        found = [column for column, name in enumerate(header) if _key(name) in group]
        if len(found) > 1:
            raise InputError(
                f"{title} has the columns {first_few([repr(header[i]) for i in found])}, and "
                f"each could be meant. Give {option}, or rename one."
            )
        if found:
            return found[0]
    return None


def _by_header(lines: list[Line], options: TableOptions, title: str) -> Columns | None:
    """Title rows may come before it."""
    path_names = [{_key(options.path_column)}] if options.path_column else _PATH_NAMES
    label_names = [{_key(options.label_column)}] if options.label_column else _LABEL_NAMES
    refusal = None
    for place, (number, header) in enumerate(lines):
        if any(map(named_as_image, header)):
            break
        path = _named(header, path_names, "path_column", title)
        if path is None or sum(map(bool, header)) < 2:
            continue
        rows = [cells + [""] * len(header) for _, cells in lines[place + 1 :]]
        label = _named(header, label_names, "label_column", title)
        split = _split_column(header, rows, title)
        columns = Columns(number + 1, header, path, label, split=split)
        columns = columns._replace(group=_group_column(header, options, title))
        if label is not None:
            return columns
        classes = [
            i
            for i in range(len(header))
            if i not in (path, split, columns.group) and not _is_index(header[i])
        ]
        marked = all(row[i].lower() in MARKS for row in rows for i in classes)
        if marked and len(classes) > 1 and not options.label_column:
            return columns._replace(classes=classes)
        refusal = refusal or NoLabels(
            f"{title} has the columns {first_few([*map(repr, filter(None, header))])}. Say with "
            "label_column which of them holds the labels."
        )
    if refusal:
        raise refusal
    return None


def _group_column(header: list[str], options: TableOptions, title: str) -> int | None:
    """A column `group` may mean anything, unless the table is one that kcl wrote."""
    name = options.group_column or ("group" if tuple(header) == EXAMPLE_COLUMNS else None)
    if name is None:
        return None
    column = _named(header, [{_key(name)}], "another group_column", title)
    if column is None:
        raise InputError(f"{title} has no column {name!r}.{did_you_mean(name, header)}")
    return column


def _is_index(name: str) -> bool:
    return _key(name) in ("", "index", "unnamed0")


def _split_column(header: list[str], rows: list[list[str]], title: str) -> int | None:
    """A column such as `set` may mean something else, and counts only if its values say so."""
    column = _named(header, _SPLIT_NAMES, "just one such column", title)
    if column is None or _key(header[column]) in ("split", "isvalid"):
        return column
    return column if any(split_named(row[column]) for row in rows) else None


def _without_header(lines: list[Line], options: TableOptions, title: str) -> Columns | None:
    if options.path_column or options.label_column or options.group_column:
        return None
    for number, cells in lines:
        filled = [column for column, cell in enumerate(cells) if cell]
        images = [column for column in filled if named_as_image(cells[column])]
        if len(images) == 1 and len(filled) == 2:
            [label] = {*filled} - {*images}
            return Columns(number, [""] * (max(filled) + 1), images[0], label)
        if any(map(named_as_image, re.split(r"[\s,;|]", " ".join(cells)))):
            break  # it is no title, and so this is not the way to read the table
    return None
