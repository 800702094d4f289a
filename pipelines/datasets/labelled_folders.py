"""A folder's rows: by a table in it if that holds the labels, or else by its subfolders."""

import logging
from pathlib import Path

from kcl.errors import InputError, first_few
from kcl.pipelines.datasets.grids import TABLE_SUFFIXES
from kcl.pipelines.datasets.layouts import (
    find_files,
    list_splits,
    named_as_image,
    subfolders,
    visible,
)
from kcl.pipelines.datasets.names import by_number, whole_number
from kcl.pipelines.datasets.rows import Listing, Splits, grouped, split_named
from kcl.pipelines.datasets.tables import TableReader
from kcl.pipelines.datasets.unread_labels import refuse_unread_labels

_METADATA = ("metadata", "_classes")  # as Hugging Face and Roboflow name it


def read_folder(root: Path, tables: TableReader) -> Splits:
    metadata = _metadata(root, tables)
    if metadata:
        return _by_tables(metadata, tables)
    try:
        splits = list_splits(root, {*tables.known, *tables.names.values()})
    except InputError:
        others = _other_tables(root, tables)
        if not others:
            raise
        return _by_tables(others, tables)
    if len(splits["train"]) == 1 and not splits["train"].keys() <= {*tables.known}:
        others = _other_tables(root, tables)  # its one subfolder may just hold the images
        if others:
            return _by_tables(others, tables)
    refuse_unread_labels(root, splits, [*_places(root)], tables)
    return {split: _as_known(listing, tables) for split, listing in splits.items()}


def _as_known(listing: Listing, tables: TableReader) -> Listing:
    """The folder 001 joins a known class 1."""
    numbers = by_number(tables.known)
    joined: Listing = {}
    for name, paths in listing.items():
        number = None if name in tables.known else whole_number(name)
        joined.setdefault(name if number is None else numbers.get(number, name), []).extend(paths)
    return joined


def has_a_table(root: Path) -> bool:
    return any(map(_tables_in, _places(root)))


def _tables_in(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in TABLE_SUFFIXES]


def _places(root: Path) -> dict[Path, str]:
    """The root and its folders of splits, each with its split."""
    named = {folder: split_named(folder.name) for folder in subfolders(root)}
    return {root: "train"} | {folder: split for folder, split in named.items() if split}


def _metadata(root: Path, tables: TableReader) -> dict[Path, str]:
    return {
        table: split
        for folder, split in _places(root).items()
        for table in _tables_in(folder)
        if table.stem.lower() in _METADATA and tables.has_labels(table)
    }


def _other_tables(root: Path, tables: TableReader) -> dict[Path, str]:
    """One for each split. Kaggle's sample of a submission holds no true labels."""
    found = {
        table: split_named(table.stem) or split
        for folder, split in _places(root).items()
        for table in _tables_in(folder)
        if "submission" not in table.stem.lower() and tables.has_labels(table)
    }
    if len(set(found.values())) < len(found):
        raise InputError(
            f"{root} holds the tables {first_few([table.name for table in found])}. Name the one "
            "that has the labels."
        )
    return found


def _by_tables(found: dict[Path, str], tables: TableReader) -> Splits:
    rows = [row for table, split in found.items() for row in tables.of_file(table, split)]
    listed = {row.path for row in rows}
    for folder in sorted({Path(row.path).parent for row in rows if row.label is not None}):
        files = filter(named_as_image, find_files(folder)) if folder.is_dir() else ()
        left = [path for path in files if path not in listed and Path(path).parent == folder]
        if left:
            logging.getLogger("kcl").warning(
                f"No table has a label for {first_few(left, 3)}, so they are left out."
            )
    return grouped(rows)
