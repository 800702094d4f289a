"""Data sets from arrays, `.npz` files and `tf.data.Dataset`s."""

import hashlib
import itertools
import json
import logging
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kcl.backend.tensorflow_internals import inputs_of, keeps_labels, repeats_forever
from kcl.errors import InputError, first_few, first_line
from kcl.pipelines.datasets.names import ClassNames, as_label, number_labels
from kcl.pipelines.datasets.rows import NO_LABEL, unlabelled_beside_training
from kcl.pipelines.datasets.spool import Spool, write_spool
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.images.known_files import UNKNOWN, file_digest
from kcl.pipelines.images.pixels import PixelReader, content_if_open, is_path
from kcl.pipelines.limits import check_limit
from kcl.pipelines.sources import Data

MAX_STREAMED_IMAGES = 5_000_000
_ENDLESS = "Remove .repeat(), or bound the data set with .take()."


def from_spools(spools: Sequence[Spool], request: FormatRequest, class_names: ClassNames) -> Data:
    """A data set from a training spool and, optionally, a test spool."""
    if not all(len(spool.labels) for spool in spools):
        raise InputError("The data holds no images.")
    if len(spools) > 1 and _spelled(spools[1]) == {NO_LABEL} - _spelled(spools[0]):
        data = from_spools(spools[:1], request, class_names)
        return replace(data, not_for_scoring=unlabelled_beside_training("test"))
    names, labels = number_labels([spool.labels for spool in spools], class_names)
    format = request.settle(set().union(*(spool.shapes() for spool in spools)))
    train, *test = (spool.source(ids, format) for spool, ids in zip(spools, labels, strict=True))
    digest = hashlib.sha256(json.dumps([names, [spool.digest for spool in spools]]).encode())
    digest.update(np.concatenate(labels).tobytes())
    return Data(names, train, test[0] if test else None, digest.hexdigest())


def _spelled(spool: Spool) -> set[str]:
    return set(map(str, np.unique(spool.labels)))


def checked_pair(images: Any, labels: Any) -> tuple[Any, Any]:
    """Each as something with a length."""

    def sized(items: Any, what: str) -> Any:
        if isinstance(items, Iterator):
            items = list(itertools.islice(items, MAX_STREAMED_IMAGES + 1))
            _check_streamed(len(items))
        scalar = getattr(items, "ndim", 1) == 0
        if scalar or isinstance(items, str | bytes | dict | set) or not isinstance(items, Sized):
            raise InputError(
                f"Expected a list or an array of {what}. Received {type(items).__name__}."
            )
        return items.to_numpy() if hasattr(items, "to_numpy") else items  # a table goes by rows

    images = sized(images, "images")
    labels = sized(labels, "labels")
    if len(images) != len(labels):
        raise InputError(f"There are {len(images)} images but {len(labels)} labels.")
    check_limit("images", len(images))
    return images, labels


def _check_streamed(count: int) -> None:
    if count > MAX_STREAMED_IMAGES:
        raise InputError(f"The data set has over {MAX_STREAMED_IMAGES:,} images. {_ENDLESS}")


def spool_arrays(images: Any, labels: Any, read: PixelReader) -> Spool:
    """`images` is an array, or a list of images of any sizes."""
    return _spool(zip(*checked_pair(images, labels), strict=True), read)


def spool_npz(path: Path, reader: Callable[[], PixelReader]) -> list[Spool]:
    """The training split of an `.npz`, and its test split if it has one."""
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            held = {name.removesuffix(".npy") for name in archive.namelist()}
            splits = ["train", "test"] if held & {"x_test", "y_test"} else ["train"]
            wanted = [f"{axis}_{split}" for split in splits for axis in "xy"]
            missing = [name for name in wanted if name not in held]
            if missing:
                raise InputError(
                    f"{path} lacks {' and '.join(missing)}. Save it with "
                    "np.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."
                )

            def mapped(name: str) -> np.ndarray:  # so that the file may be larger than memory
                return np.asarray(np.load(archive.extract(f"{name}.npy", folder), mmap_mode="r"))

            return [spool_arrays(mapped(f"x_{s}"), mapped(f"y_{s}"), reader()) for s in splits]
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error)}). "
            "Supply a complete .npz file of plain number or string arrays."
        ) from error


def spool_dataset(dataset: tf.data.Dataset, read: PixelReader) -> Spool:
    """`dataset` yields (image, label) pairs, singly or in batches, and is read once."""
    if repeats_forever(dataset):
        raise InputError(f"The tf.data.Dataset is infinite. {_ENDLESS}")
    if not (isinstance(dataset.element_spec, tuple) and len(dataset.element_spec) == 2):
        raise InputError(
            f"Expected a tf.data.Dataset of (image, label) pairs. Received {dataset.element_spec}."
        )

    def examples() -> Iterator[tuple[np.ndarray, Any]]:
        count = 0
        for images, labels in dataset.as_numpy_iterator():
            rows = np.shape(images)[:1] == np.shape(labels)[:1] != ()
            single = np.ndim(images) == 2 or np.shape(images)[2:] in ((1,), (3,), (4,))
            batched = np.ndim(images) == 4 or (rows and not single)
            count += len(images) if batched else 1
            _check_streamed(count)
            yield from (
                zip(*checked_pair(images, labels), strict=True) if batched else [(images, labels)]
            )

    try:
        return _spool(examples(), read)
    except tf.errors.OpError as error:
        reason = re.sub(r"\{\{.*?\}\}+", "", error.message).strip().partition("\n")[0][:400]
        raise InputError(f"The tf.data.Dataset failed as it was read: {reason}") from error


def images_of(dataset: tf.data.Dataset) -> Iterator[np.ndarray]:
    """Those of a data set of images or of pairs, singly or in batches."""
    if repeats_forever(dataset):
        raise InputError(f"The tf.data.Dataset is infinite. {_ENDLESS}")
    for element in dataset.as_numpy_iterator():
        images = element[0] if isinstance(element, tuple) else element
        single = np.ndim(images) in (0, 2) or np.shape(images)[2:] in ((1,), (3,), (4,))
        yield from [images] if single else images


def carried_names(dataset: tf.data.Dataset) -> list[str] | None:
    """The `class_names` of Keras's image_dataset_from_directory, which later steps drop."""
    labels_kept = True
    while not hasattr(dataset, "class_names") and len(inputs_of(dataset)) == 1:
        labels_kept &= keeps_labels(dataset)
        [dataset] = inputs_of(dataset)
    names = getattr(dataset, "class_names", None)
    if names and not labels_kept:
        logging.getLogger("kcl").warning(
            f"The data set's labels stood for {first_few(names, 3)}, but a later step may have "
            "changed them, so their numbers serve as names. Pass class_names to keep the names."
        )
    return names if labels_kept else None


def _spool(examples: Iterator[tuple[Any, Any]], read: PixelReader) -> Spool:
    files = []

    def decoded() -> Iterator[tuple[np.ndarray, Any]]:
        for given, label in examples:
            image = content_if_open(given)
            yield read(image), as_label(label)
            is_file = is_path(image) or isinstance(image, bytes)
            files.append(file_digest(image) if is_file else UNKNOWN)

    file = tempfile.TemporaryFile()  # noqa: SIM115 (the spool closes it)
    index = write_spool(decoded(), file)
    read.check()
    return Spool(file, index | {"files": np.array(files, np.uint64)})
