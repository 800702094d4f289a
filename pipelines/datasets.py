"""One entry point for every kind of data set."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from .arrays import PixelRange, from_spools, spool_arrays, spool_dataset, spool_npz
from .errors import InputError
from .folders import load_folder, load_loose_images
from .images import FormatRequest, ImageFormat
from .paths import local_path
from .sources import Data
from .tfds import spool_tfds

_MNIST_SAMPLE = Path(__file__).parent / "data" / "mnist_sample.npz"


def load_named(
    name: str, request: FormatRequest, pixel_range: PixelRange = None, data_dir: str | None = None
) -> Data:
    """`mnist_sample`, a folder, an `.npz` file, or else a tensorflow-datasets name."""
    if name == "mnist_sample":
        return load(_MNIST_SAMPLE, request)
    path = local_path(name, "The data set")
    looks_like_a_path = name.startswith((".", "/", "~")) or "\\" in name or path.suffix == ".npz"
    if path.exists() or looks_like_a_path:
        return load(path, request, pixel_range)
    spools, class_names = spool_tfds(name, data_dir)
    # ImageNet-style sets may give two classes one name.
    names = [f"{n} ({i})" if class_names.count(n) > 1 else n for i, n in enumerate(class_names)]
    return from_spools(spools, request, names)


def load_outside(
    name: str, format: ImageFormat, pixel_range: PixelRange = None, data_dir: str | None = None
) -> Data:
    """Whatever `load_named` takes, for its images alone. So a folder needs no classes."""
    request = FormatRequest.exactly(format)
    try:
        if (path := local_path(name, "The data set")).is_dir():
            return load_loose_images(path, request)
        return load_named(name, request, pixel_range, data_dir)
    except InputError as error:
        raise InputError(f"outside_dataset: {error}") from error


def load(
    data: Any,
    request: FormatRequest,
    pixel_range: PixelRange = None,
    class_names: Sequence[str] | None = None,
) -> Data:
    """A folder, an `.npz` file, a pair (images, labels) or a `tf.data.Dataset` of such pairs."""
    if isinstance(data, str | os.PathLike):
        path = local_path(data, "The data")
        if path.is_dir():
            return load_folder(path, request)
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a folder of classes or an .npz file.")
        spools = spool_npz(path, pixel_range)
    elif isinstance(data, tf.data.Dataset):
        spools = [spool_dataset(data, pixel_range)]
    elif isinstance(data, tuple | list) and len(data) == 2:
        spools = [spool_arrays(data[0], data[1], pixel_range)]
    else:
        raise InputError(
            "Expected a folder, an .npz file, a pair (images, labels) or a tf.data.Dataset. "
            f"Received {type(data).__name__}."
        )
    return from_spools(spools, request, class_names)
