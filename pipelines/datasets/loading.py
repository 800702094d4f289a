"""One entry point for every kind of data set."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kcl.errors import InputError
from kcl.pipelines.datasets.arrays import (
    carried_names,
    checked_pair,
    from_spools,
    spool_arrays,
    spool_dataset,
    spool_npz,
)
from kcl.pipelines.datasets.columns import TableOptions
from kcl.pipelines.datasets.folders import load_files
from kcl.pipelines.datasets.grids import ARROW_SUFFIXES, TABLE_SUFFIXES, read_arrow
from kcl.pipelines.datasets.labelled_folders import read_folder
from kcl.pipelines.datasets.layouts import find_files
from kcl.pipelines.datasets.names import ClassNames, as_label, names_by_label, number_labels
from kcl.pipelines.datasets.rows import Listing, Splits, grouped, unlabelled_beside_training
from kcl.pipelines.datasets.spool import Spool
from kcl.pipelines.datasets.tables import TableReader, holds_images
from kcl.pipelines.datasets.tfds import HELD_OUT_SPLITS, spool_tfds
from kcl.pipelines.images.image_format import FormatRequest, ImageFormat
from kcl.pipelines.images.pixels import PixelRange, PixelReader, is_path
from kcl.pipelines.mistaken_files import what_it_is
from kcl.pipelines.paths import local_path, names_a_path
from kcl.pipelines.sources import Data

_MNIST_SAMPLE = Path(__file__).parents[1] / "data" / "mnist_sample.npz"
_NO_OPTIONS = TableOptions()
_FORMS = "a folder of class folders, a table of paths and labels, or an .npz file"


def load_named(
    name: str,
    request: FormatRequest,
    pixel_range: PixelRange = None,
    data_dir: str | None = None,
    held_out: tuple[str, ...] = HELD_OUT_SPLITS,
    table_options: TableOptions = _NO_OPTIONS,
) -> Data:
    """`mnist_sample`, a folder, a table, an `.npz` file, or else a tensorflow-datasets name."""
    if name == "mnist_sample":
        return load(_MNIST_SAMPLE, request)
    path = local_path(name, "The data set")
    if names_a_path(name):
        return load(path, request, pixel_range, table_options=table_options)
    spools, class_names = spool_tfds(name, data_dir, held_out)
    # ImageNet-style sets may give two classes one name.
    names = [f"{n} ({i})" if class_names.count(n) > 1 else n for i, n in enumerate(class_names)]
    data = from_spools([*spools.values()], request, names)
    return replace(data, test_is_validation="validation" in spools)


def load_outside(
    name: str, format: ImageFormat, pixel_range: PixelRange = None, data_dir: str | None = None
) -> Data:
    """Whatever `load_named` takes, for its images alone. So a folder needs no classes."""
    request = FormatRequest.exactly(format)
    try:
        path = local_path(name, "The data set")
        if path.is_dir():
            return load_files([{"any folder": [*find_files(path)]}], request, pixel_range, path)
        return load_named(name, request, pixel_range, data_dir)
    except InputError as error:
        raise InputError(f"outside_dataset: {error}") from error


def load(
    data: Any,
    request: FormatRequest,
    pixel_range: PixelRange = None,
    class_names: ClassNames = None,
    known: Collection[str] = (),
    skip_unreadable: bool = False,
    *,
    table_options: TableOptions = _NO_OPTIONS,
    held_out: Sequence[str] = ("test", "validation"),
) -> Data:
    """A folder, a table, an `.npz` file, images with labels, or a training and a test set of those.

    A folder with a `known` name is a class, however its images are nested. Of the `held_out`
    splits, the first that the data has is its test split.
    """
    tables = TableReader(table_options, known, names_by_label(class_names), skip_unreadable)
    loaded = _load(data, request, pixel_range, class_names, tables, held_out)
    if table_options.group_column and not tables.groups:
        raise InputError("group_column needs a table that names groups in that column.")
    return replace(loaded, groups=tables.groups)


def _load(
    data: Any,
    request: FormatRequest,
    pixel_range: PixelRange,
    class_names: ClassNames,
    tables: TableReader,
    held_out: Sequence[str],
) -> Data:
    skip_unreadable = tables.skip_unreadable
    reader = functools.partial(PixelReader, pixel_range, request.least_jpeg_side)
    root = None
    table = _as_columns(data)
    if table is not None and holds_images(table, tables.options):
        return _of_images_in(table, tables, held_out, request, reader)
    if is_path(data):
        path = local_path(data, "The data")
        if path.is_dir():
            root = path
            splits = read_folder(path, tables)
        elif _kind_of_file(path) == "table":
            splits = grouped(tables.of_file(path))
        else:
            return from_spools(spool_npz(path, reader), request, class_names)
    elif is_table(data):
        splits = grouped(tables.of_columns(data))
    else:
        parts = list(data) if is_training_and_test(data) else [data]
        parts = [part if isinstance(part, tf.data.Dataset) else _pair(part) for part in parts]
        if class_names is None and isinstance(parts[0], tf.data.Dataset):
            class_names = carried_names(parts[0])
        if not all(map(_holds_paths, parts)):
            return from_spools([_spool(part, reader()) for part in parts], request, class_names)
        return load_files(
            _listings(parts, class_names), request, pixel_range, None, skip_unreadable
        )
    return _of_splits(splits, held_out, request, pixel_range, root, skip_unreadable)


def _as_columns(data: Any) -> Any:
    """Returns a table whose cells may be more than text, or None."""
    if not is_path(data):
        return data if is_table(data) else None
    path = local_path(data, "The data")
    return read_arrow(path) if path.suffix.lower() in ARROW_SUFFIXES and path.is_file() else None


def _of_images_in(
    table: Any,
    tables: TableReader,
    held_out: Sequence[str],
    request: FormatRequest,
    reader: Callable[[], PixelReader],
) -> Data:
    splits = tables.of_images(table)
    names = [name for name in ("train", *held_out) if name in splits]
    spools = [spool_arrays(*splits[name], reader()) for name in names[: 1 + ("train" in names)]]
    refusal = None if "train" in names else "None of the table's rows is for training."
    return replace(from_spools(spools, request, class_names=None), not_for_training=refusal)


def _of_splits(
    splits: Splits,
    held_out: Sequence[str],
    request: FormatRequest,
    pixel_range: PixelRange,
    root: Path | None,
    skip_unreadable: bool,
) -> Data:
    names = [name for name in ("train", *held_out) if splits.get(name)]
    names = names[: 2 if "train" in names else 1]
    data = load_files([splits[name] for name in names], request, pixel_range, root, skip_unreadable)
    data = replace(data, test_is_validation=names[1:] == ["validation"], sorted_by_name=True)
    unlabelled = [name for name in held_out if splits.get(name) == {}]
    if "train" not in names:
        return replace(data, not_for_training=f"All of the data is in its {names[0]} split.")
    if unlabelled and data.test is None:
        return replace(data, not_for_scoring=unlabelled_beside_training(unlabelled[0]))
    return data


def _kind_of_file(path: Path) -> str:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give {_FORMS}.")
    suffix = path.suffix.lower()
    mistake = what_it_is(path, may_be_zip=suffix in (".npz", ".xlsx"))
    if mistake:
        raise InputError(f"{path} is {mistake}. The data must be {_FORMS}.")
    if suffix not in (".npz", *TABLE_SUFFIXES):
        raise InputError(
            f"{path} is no kind of file that kcl takes as data. Give {_FORMS}. A table's name "
            f"ends in {', '.join(TABLE_SUFFIXES)}."
        )
    return "arrays" if suffix == ".npz" else "table"


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns")


def is_training_and_test(data: Any) -> bool:
    """As Keras's loaders return them. Two images with their two labels are not."""

    def is_split(part: Any) -> bool:
        if not (isinstance(part, tuple | list) and len(part) == 2):
            return isinstance(part, tf.data.Dataset)
        images = part[0]
        if isinstance(images, tuple | list) and images:
            return is_path(images[0]) or np.ndim(images[0]) >= 2
        return getattr(images, "ndim", 0) >= 3

    return isinstance(data, tuple | list) and len(data) == 2 and all(map(is_split, data))


def _pair(data: Any) -> tuple[Any, Any]:
    if not (isinstance(data, tuple | list) and len(data) == 2):
        raise InputError(
            "Expected a folder, an .npz file, a table, a pair (images, labels) or a "
            f"tf.data.Dataset. Received {type(data).__name__}."
        )
    return checked_pair(*data)


def _holds_paths(part: Any) -> bool:
    return isinstance(part, tuple) and len(part[0]) > 0 and all(map(is_path, part[0]))


def _spool(part: Any, read: PixelReader) -> Spool:
    if isinstance(part, tf.data.Dataset):
        return spool_dataset(part, read)
    return spool_arrays(part[0], part[1], read)


def _listings(pairs: list[tuple[Any, Any]], class_names: ClassNames) -> list[Listing]:
    labels = [np.array([*map(as_label, of_pair)]) for _, of_pair in pairs]
    names, numbered = number_labels(labels, class_names)
    listings = []
    for (paths, _), numbers in zip(pairs, numbered, strict=True):
        listing: Listing = {names[number]: [] for number in np.unique(numbers)}
        for path, number in zip(paths, numbers, strict=True):
            listing[names[number]].append(str(local_path(path, "An image")))
        listings.append(listing)
    return listings
