"""One entry point for every kind of data set."""

from collections.abc import Collection, Sequence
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
from kcl.pipelines.datasets.folders import load_files
from kcl.pipelines.datasets.layouts import Listing, find_files, list_splits
from kcl.pipelines.datasets.names import ClassNames, as_label, names_by_label, number_labels
from kcl.pipelines.datasets.spreadsheets import TABLE_SUFFIXES, read_table
from kcl.pipelines.datasets.tfds import HELD_OUT_SPLITS, spool_tfds
from kcl.pipelines.images.image_format import FormatRequest, ImageFormat
from kcl.pipelines.images.pixels import PixelRange, is_path
from kcl.pipelines.paths import local_path, names_a_path
from kcl.pipelines.sources import Data

_MNIST_SAMPLE = Path(__file__).parents[1] / "data" / "mnist_sample.npz"


def load_named(
    name: str,
    request: FormatRequest,
    pixel_range: PixelRange = None,
    data_dir: str | None = None,
    held_out: tuple[str, ...] = HELD_OUT_SPLITS,
) -> Data:
    """`mnist_sample`, a folder, an `.npz` file, or else a tensorflow-datasets name."""
    if name == "mnist_sample":
        return load(_MNIST_SAMPLE, request)
    path = local_path(name, "The data set")
    if names_a_path(name):
        return load(path, request, pixel_range)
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
) -> Data:
    """A folder, a CSV or `.npz` file, a pair (images, labels) or a `tf.data.Dataset` of pairs.

    A folder with a `known` name is a class, however its images are nested.
    """
    if is_path(data):
        path = local_path(data, "The data")
        if path.is_dir():
            splits = list_splits(path, {*known, *names_by_label(class_names).values()})
            found = load_files([*splits.values()], request, pixel_range, path, skip_unreadable)
            return replace(found, test_is_validation="validation" in splits)
        if not path.exists():
            raise InputError(
                f"{path} does not exist. Give a folder of classes, a CSV or an .npz file."
            )
        if path.suffix.lower() in TABLE_SUFFIXES:
            return load(read_table(path), request, pixel_range, skip_unreadable=skip_unreadable)
        spools = spool_npz(path, pixel_range)
    elif isinstance(data, tf.data.Dataset):
        class_names = carried_names(data) if class_names is None else class_names
        spools = [spool_dataset(data, pixel_range)]
    elif isinstance(data, tuple | list) and len(data) == 2:
        images, labels = checked_pair(*data)
        if len(images) and all(map(is_path, images)):
            listing = _listing(images, labels, class_names)
            return load_files([listing], request, pixel_range, None, skip_unreadable)
        spools = [spool_arrays(images, labels, pixel_range)]
    else:
        raise InputError(
            "Expected a folder, an .npz file, a CSV file, a pair (images, labels) or a "
            f"tf.data.Dataset. Received {type(data).__name__}."
        )
    return from_spools(spools, request, class_names)


def _listing(paths: Sequence, labels: Sequence, class_names: ClassNames) -> Listing:
    names, [numbers] = number_labels([np.array([*map(as_label, labels)])], class_names)
    listing: Listing = {name: [] for name in names}
    for path, number in zip(paths, numbers, strict=True):
        listing[names[number]].append(str(local_path(path, "An image")))
    return listing
