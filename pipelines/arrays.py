"""Data sets from arrays, `.npz` files and `tf.data.Dataset`s."""

import hashlib
import json
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from .errors import InputError, first_line
from .images import FormatRequest, to_uint8, with_channel_axis
from .names import number_labels
from .sources import Data
from .spool import Spool, write_spool

MAX_STREAMED_IMAGES = 5_000_000
PixelRange = tuple[float, ...] | None


def from_spools(
    spools: Sequence[Spool], request: FormatRequest, class_names: Sequence[str] | None
) -> Data:
    """A data set from a training spool and, optionally, a test spool."""
    if not all(len(spool.labels) for spool in spools):
        raise InputError("The data holds no images.")
    names, labels = number_labels([spool.labels for spool in spools], class_names)
    format = request.settle(set().union(*(spool.shapes() for spool in spools)))
    train, *test = (spool.source(ids, format) for spool, ids in zip(spools, labels, strict=True))
    digest = hashlib.sha256(json.dumps([names, [spool.digest for spool in spools]]).encode())
    digest.update(np.concatenate(labels).tobytes())
    return Data(names, train, test[0] if test else None, digest.hexdigest())


def spool_arrays(images: Any, labels: Any, pixel_range: PixelRange) -> Spool:
    """`images` is an array, or a list of arrays of any sizes."""
    if len(images) != len(labels):
        raise InputError(f"There are {len(images)} images but {len(labels)} labels.")
    return _spool(zip(images, labels, strict=True), pixel_range)


def spool_npz(path: Path, pixel_range: PixelRange) -> list[Spool]:
    """The training split of an `.npz`, and its test split if it has one."""
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            held = {name.removesuffix(".npy") for name in archive.namelist()}
            splits = ["train", "test"] if held & {"x_test", "y_test"} else ["train"]
            wanted = [f"{axis}_{split}" for split in splits for axis in "xy"]
            if missing := [name for name in wanted if name not in held]:
                raise InputError(
                    f"{path} lacks {' and '.join(missing)}. Save it with "
                    "np.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."
                )

            def mapped(name: str) -> np.ndarray:  # so that the file may be larger than memory
                return np.asarray(np.load(archive.extract(f"{name}.npy", folder), mmap_mode="r"))

            return [spool_arrays(mapped(f"x_{s}"), mapped(f"y_{s}"), pixel_range) for s in splits]
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error)}). "
            "Supply a complete .npz file of plain number or string arrays."
        ) from error


def spool_dataset(dataset: tf.data.Dataset, pixel_range: PixelRange) -> Spool:
    """`dataset` yields (image, label) pairs, singly or in batches, and is read once."""
    endless = "Remove .repeat(), or bound the data set with .take()."
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY or _repeats_forever(dataset):
        raise InputError(f"The tf.data.Dataset is infinite. {endless}")
    if not (isinstance(dataset.element_spec, tuple) and len(dataset.element_spec) == 2):
        raise InputError(
            f"Expected a tf.data.Dataset of (image, label) pairs. Received {dataset.element_spec}."
        )

    def examples() -> Iterator[tuple[np.ndarray, Any]]:
        count = 0
        for images, labels in dataset.as_numpy_iterator():
            batched = np.ndim(images) == 4 or np.shape(labels) == (len(images),)
            count += len(images) if batched else 1
            if count > MAX_STREAMED_IMAGES:
                raise InputError(f"The data set has over {MAX_STREAMED_IMAGES:,} images. {endless}")
            yield from zip(images, labels, strict=True) if batched else [(images, labels)]

    return _spool(examples(), pixel_range)


def _repeats_forever(dataset: tf.data.Dataset) -> bool:
    """Steps such as `filter` and `unbatch` hide an endless input from `cardinality`."""
    if dataset.cardinality() != tf.data.UNKNOWN_CARDINALITY:
        return bool(dataset.cardinality() == tf.data.INFINITE_CARDINALITY)
    bounded = type(dataset).__name__ in ("_TakeDataset", "_TakeWhileDataset", "_ZipDataset")
    return not bounded and any(map(_repeats_forever, dataset._inputs()))


def _spool(examples: Iterator[tuple[Any, Any]], pixel_range: PixelRange) -> Spool:
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the spool closes it)
    pixels = (
        (with_channel_axis(to_uint8(np.asarray(image), pixel_range)), label)
        for image, label in examples
    )
    return Spool(file, write_spool(pixels, file))
