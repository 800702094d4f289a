"""Reading images without labels, from files, folders or memory."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from kcl.errors import InputError
from kcl.options.learner import UpdateOptions
from kcl.pipelines.datasets.fitted_photos import FittedPhotos
from kcl.pipelines.datasets.inspection import Inspection, Photo, may_be_an_image
from kcl.pipelines.datasets.layouts import files_at
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.images.known_files import UNKNOWN, file_digest
from kcl.pipelines.images.pixels import (
    PixelRange,
    PixelReader,
    RememberedRange,
    content_if_open,
    is_path,
)
from kcl.pipelines.limits import check_limit
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Original, Source

_FILES_AT_ONCE = 512


def applicable_range(given: PixelRange, remembered: PixelRange) -> PixelRange:
    """Checks the range of a call, and falls back on the one that the learner was taught with."""
    checked = UpdateOptions(pixel_range=given).pixel_range
    return checked or (RememberedRange(remembered) if remembered else None)


def is_dataset(given: Any) -> bool:
    """Tells a `tf.data.Dataset` without importing TensorFlow."""
    return hasattr(given, "element_spec")


@dataclass(frozen=True)
class ImageReading:
    """How the images of one call are read."""

    format: ImageFormat
    pixel_range: PixelRange
    skip_unreadable: bool

    def reader(self) -> PixelReader:
        return PixelReader(self.pixel_range, self.format.least_jpeg_side)

    def source(self, images: Any) -> Source:
        """Checks files, folders or images in memory, and returns them as one source."""
        read = self.reader()
        fitted = FittedPhotos(self.format)
        items = list[Any]()
        digests = list[int]()  # of their files
        originals = dict[int, Original]()  # of the files that have been decoded
        for are_paths, run in itertools.groupby(map(content_if_open, one_by_one(images)), is_path):
            if are_paths:
                for files in _in_parts(run):
                    photos = self._readable(files, read, fitted)
                    originals |= enumerate((photo.original for photo in photos), len(items))
                    items += [photo.path for photo in photos]
                    digests += [photo.file for photo in photos]
                    check_limit("images", len(items))
                continue
            for image in run:
                pixels = read(image)  # so that an error is raised here, not inside tf.data
                if isinstance(image, bytes):
                    fitted.add(len(items), pixels)
                items.append(image)
                digests.append(file_digest(image) if isinstance(image, bytes) else UNKNOWN)
                check_limit("images", len(items))
        read.check()
        source = self._source(items, fitted)
        return replace(
            source,
            files=np.array(digests, np.uint64),
            original=lambda row: originals.get(row) or source.original_of(row),
        )

    def in_parts(self, paths: Iterable[Any]) -> Iterator[Source]:
        """Yields the images at these paths in parts, each checked when its turn comes."""
        read = self.reader()
        fitted = FittedPhotos(self.format)
        waiting = list[str]()
        for files in _in_parts(paths):
            waiting += [photo.path for photo in self._readable(files, read, fitted)]
            if not read.all_blank:
                yield self._source(waiting, fitted)
                fitted = FittedPhotos(self.format)
                waiting = []
        read.check()
        if waiting:
            yield self._source(waiting, fitted)

    def _readable(self, files: list[str], read: PixelReader, fitted: FittedPhotos) -> list[Photo]:
        inspection = Inspection(
            read, skip_notes=True, skip_unreadable=self.skip_unreadable, fitted=fitted
        )
        photos, skipped = inspection.of(files)
        warn_of_skipped(skipped)
        return photos

    def _source(self, items: list[Any], fitted: FittedPhotos) -> Source:
        read = self.reader()
        keys = [item if is_path(item) else row for row, item in enumerate(items)]
        labels = np.zeros(len(items), np.int32)
        source = Source.from_loader(lambda row: read(items[row]), labels, self.format)
        return replace(fitted.serving(source, keys), origins=np.array(keys, object))


def one_by_one(images: Any) -> Iterable[Any]:
    images = content_if_open(images)
    if getattr(images, "ndim", None) == 3 and images.shape[-1] in (1, 3, 4):
        raise InputError(
            f"Expected a batch of images. For one of shape {images.shape}, pass [image]."
        )
    if is_dataset(images):
        from kcl.pipelines.datasets.arrays import images_of  # it imports TensorFlow

        return images_of(images)
    if is_path(images) or isinstance(images, Image.Image | bytes):
        return [images]
    if not isinstance(images, Iterable) or getattr(images, "ndim", 1) == 0:
        raise InputError(f"Expected images, their paths or a folder. Received {images!r:.60}.")
    return images


def image_files(paths: Iterable[Any]) -> Iterator[str]:
    """Lists the files at these paths that may be images, and decodes none."""
    return filter(may_be_an_image, itertools.chain.from_iterable(map(_files_at, paths)))


def _in_parts(paths: Iterable[Any]) -> Iterator[list[str]]:
    """Lists the files at these paths, each of which must lead to an image."""
    files = itertools.chain.from_iterable(map(_files_at, paths))
    while part := list(itertools.islice(files, _FILES_AT_ONCE)):
        yield part


def _files_at(given: Any) -> Iterator[str]:
    path = local_path(given, "An image")
    found = False
    for file in files_at(path):
        found = found or may_be_an_image(file)
        yield file
    if not found:
        raise InputError(f"{path} {'holds no images' if path.is_dir() else 'is not an image'}.")


def warn_of_skipped(skipped: dict[str, str]) -> None:
    for reason in skipped.values():
        logging.getLogger("kcl").warning(f"Left out {reason}.")
