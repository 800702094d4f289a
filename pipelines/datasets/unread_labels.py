"""A folder with labels that kcl did not read is not taken for class folders."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kcl.errors import InputError
from kcl.pipelines.datasets.grids import TABLE_SUFFIXES
from kcl.pipelines.datasets.layouts import NO_CLASS, named_as_image, visible
from kcl.pipelines.datasets.names import whole_number
from kcl.pipelines.datasets.rows import Splits
from kcl.pipelines.datasets.tables import TableReader

_EXPORTS = (".json", ".xml")
_BESIDE_AN_IMAGE = (".cls", ".txt", *_EXPORTS)
_IMAGES_TO_LOOK_AT = 200
_BYTES_TO_LOOK_AT = 2**25


def refuse_unread_labels(
    root: Path, splits: Splits, places: Sequence[Path], tables: TableReader
) -> None:
    classes = {
        path: name
        for listing in splits.values()
        for name, paths in listing.items()
        for path in paths
        if named_as_image(path)
    }
    beside = [file for place in places for file in visible(place) if file.is_file()]
    found = [file for file in beside if _is_table_of_other_labels(file, classes, tables)]
    if not {*classes.values()} <= {*tables.known, *tables.names.values()}:
        sample = dict(list(classes.items())[:: len(classes) // _IMAGES_TO_LOOK_AT + 1])
        found += [file for file in beside if _is_export(file, sample, {*classes.values()})]
        found += _label_files(sample)
    if found:
        raise InputError(
            f"{found[0]} seems to hold labels, so the folders of {root} may not be the classes. "
            "Teach a table of paths and labels or, if they are the classes, move such files away."
        )


def _is_table_of_other_labels(file: Path, classes: dict[str, str], tables: TableReader) -> bool:
    if file.suffix.lower() not in TABLE_SUFFIXES or "submission" in file.stem.lower():
        return False
    with contextlib.suppress(InputError):
        if tables.has_labels(file):
            reader = replace(tables, skip_unreadable=True, groups={}, spellings={})
            rows = [row for row in reader.of_file(file) if row.label and row.path in classes]
            differing = [
                row for row in rows if not _is_one_class(str(row.label), classes[row.path])
            ]
            # Credits and captions differ from row to row, as labels do not.
            return bool(differing) and 2 * len({row.label for row in rows}) <= len(rows)
    return False


def _is_one_class(label: str, folder: str) -> bool:
    """A table may number the classes that the folders name."""
    are_numbers = [whole_number(name) is not None for name in (label, folder)]
    if all(are_numbers):
        return whole_number(label) == whole_number(folder)
    return label.casefold() == folder.casefold() or (are_numbers[0] and not _is_container(folder))


def _is_container(name: str) -> bool:
    return name.lower() in NO_CLASS or bool(
        re.fullmatch(r"(?i)(batch|shard|part)\W?_?\d+|0{3}\d+", name)
    )


def _is_export(file: Path, sample: dict[str, str], names: set[str]) -> bool:
    """Tells a file that lists the images, and does not give their folders' names as values."""
    if file.suffix.lower() not in _EXPORTS:
        return False
    with file.open("rb") as opened:
        text = opened.read(_BYTES_TO_LOOK_AT).decode(errors="replace")
    values = set(re.split(r'["<>]', text))
    mentioned = {os.path.splitext(value.rpartition("/")[2])[0] for value in values}  # noqa: PTH122
    lists_them = 2 * sum(Path(path).stem in mentioned for path in sample) > len(sample)
    return lists_them and (any(map(_is_container, names)) or not names <= values)


def _label_files(sample: dict[str, str]) -> list[Path]:
    """Returns files that lie beside the images and hold their labels, if there are such."""
    for suffix in _BESIDE_AN_IMAGE:
        files = {Path(path).with_suffix(suffix): name for path, name in sample.items()}
        files = {file: name for file, name in files.items() if file.is_file()}
        if 2 * len(files) <= len(sample):
            continue
        pairs = {(name, file.read_bytes()) for file, name in files.items()}
        repeat = 2 * len({content for _, content in pairs}) <= len(files)
        vary_within_a_folder = len(pairs) > len({*files.values()})
        if (repeat and vary_within_a_folder) or all(map(_is_container, files.values())):
            return [*files]
    return []
