"""Reading the images that a learner is given, in its format and its range."""

import itertools
import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from kcl.errors import InputError
from kcl.learner.learner_state import EmptyState, LearnerState
from kcl.options.learner import UpdateOptions
from kcl.pipelines.datasets import loading
from kcl.pipelines.datasets.arrays import images_of
from kcl.pipelines.datasets.columns import TableOptions
from kcl.pipelines.datasets.fitted_photos import FittedPhotos
from kcl.pipelines.datasets.inspection import Inspection, Photo, may_be_an_image
from kcl.pipelines.datasets.layouts import files_at
from kcl.pipelines.datasets.names import ClassNames
from kcl.pipelines.images.image_format import FormatRequest, ImageFormat
from kcl.pipelines.images.known_files import UNKNOWN, Recogniser, file_digest
from kcl.pipelines.images.pixels import PixelRange, PixelReader, RememberedRange, is_path
from kcl.pipelines.limits import check_limit
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Data, Source

_FILES_AT_ONCE = 512


@dataclass(frozen=True)
class Reading:
    """How the images of one call are read."""

    state: LearnerState | EmptyState
    request: FormatRequest
    known_names: Collection[str]  # beside the learner's own
    pixel_range: PixelRange
    class_names: ClassNames
    skip_unreadable: bool
    table_options: TableOptions
    held_out: tuple[str, str] = ("test", "validation")  # in order of preference

    @classmethod
    def of(
        cls,
        state: LearnerState | EmptyState,
        pixel_range: PixelRange = None,
        class_names: ClassNames = None,
        skip_unreadable: bool = False,
        **table_options: Any,
    ) -> "Reading":
        checked = UpdateOptions(pixel_range, skip_unreadable=skip_unreadable, **table_options)
        remembered = RememberedRange(state.pixel_range) if state.pixel_range else None
        return cls(
            state=state,
            request=state.request,
            known_names=(),
            pixel_range=checked.pixel_range or remembered,
            class_names=class_names,
            skip_unreadable=checked.skip_unreadable,
            table_options=TableOptions(**checked.of_tables()),
        )

    def for_update(self) -> "Reading":
        """Guards and calibration take the validation split, so that the test split stays unseen."""
        return replace(self, held_out=("validation", "test"))

    def like(self, data: Data) -> "Reading":
        """For more images beside these, which may have only just decided the format."""
        request = FormatRequest.exactly(data.train.format)
        return replace(self, request=request, known_names=data.class_names)

    def reader(self) -> PixelReader:
        return PixelReader(self.pixel_range, self.request.least_jpeg_side)

    def labelled(self, data: Any) -> Data:
        known = {*self.state.ids_by_any_name, *self.known_names}
        return loading.load(
            data,
            replace(self.request, decodes_once=True, recognise=self._recogniser()),
            self.pixel_range,
            self.class_names,
            known,
            self.skip_unreadable,
            table_options=self.table_options,
            held_out=self.held_out,
        )

    def _recogniser(self) -> Recogniser | None:
        """A range changes what a file's bytes mean. Format 1 knows its data only once decoded."""
        state = self.state
        if not isinstance(state, LearnerState) or self.pixel_range:
            return None
        if any("fingerprint" in entry for entry in state.history):
            return None
        return state.catalogue.pixels_of_file

    def labelled_with_warnings(self, data: Any) -> Data:
        """For a call that has no report in which to list the skipped files."""
        loaded = self.labelled(data)
        _warn_of_skipped(loaded.skipped)
        return loaded

    def unlabelled(self, images: Any) -> tuple[Source, list[str | None]]:
        """A source for files, folders or images in memory, and each image's path if it has one."""
        read = self.reader()
        fitted = FittedPhotos(self._format)
        inspection = self._inspection(read, fitted)
        items = list[Any]()
        digests = list[int]()  # of their files
        for are_paths, run in itertools.groupby(_one_by_one(images), is_path):
            if are_paths:
                for files in _in_parts(run):
                    photos = _readable(files, inspection)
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
        source = replace(self._source(items, fitted), files=np.array(digests, np.uint64))
        return source, [item if is_path(item) else None for item in items]

    def in_parts(self, paths: Iterable[Any]) -> Iterator[tuple[Source, list[str]]]:
        """The images at these paths with their files. A part is checked when its turn comes."""
        read = self.reader()
        fitted = FittedPhotos(self._format)
        waiting = list[str]()
        for files in _in_parts(paths):
            waiting += [photo.path for photo in _readable(files, self._inspection(read, fitted))]
            if not read.all_blank:
                yield self._source(waiting, fitted), waiting
                fitted = FittedPhotos(self._format)
                waiting = []
        read.check()
        if waiting:
            yield self._source(waiting, fitted), waiting

    @property
    def _format(self) -> ImageFormat:
        assert isinstance(self.state, LearnerState)
        return self.state.format

    def _inspection(self, read: PixelReader, fitted: FittedPhotos) -> Inspection:
        return Inspection(
            read, skip_notes=True, skip_unreadable=self.skip_unreadable, fitted=fitted
        )

    def _source(self, items: list[Any], fitted: FittedPhotos) -> Source:
        read = self.reader()
        keys = [item if is_path(item) else row for row, item in enumerate(items)]
        labels = np.zeros(len(items), np.int32)
        source = Source.from_loader(lambda row: read(items[row]), labels, self._format)
        return replace(fitted.serving(source, keys), origins=np.array(keys, object))


def _one_by_one(images: Any) -> Iterable[Any]:
    if getattr(images, "ndim", None) == 3 and images.shape[-1] in (1, 3, 4):
        raise InputError(
            f"Expected a batch of images. For one of shape {images.shape}, pass [image]."
        )
    if isinstance(images, tf.data.Dataset):
        return images_of(images)
    if is_path(images) or isinstance(images, Image.Image | bytes):
        return [images]
    if not isinstance(images, Iterable) or getattr(images, "ndim", 1) == 0:
        raise InputError(f"Expected images, their paths or a folder. Received {images!r:.60}.")
    return images


def _in_parts(paths: Iterable[Any]) -> Iterator[list[str]]:
    """The files at these paths, each of which must lead to an image."""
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


def _readable(files: list[str], inspection: Inspection) -> list[Photo]:
    photos, skipped = inspection.of(files)
    _warn_of_skipped(skipped)
    return photos


def _warn_of_skipped(skipped: dict[str, str]) -> None:
    for reason in skipped.values():
        logging.getLogger("kcl").warning(f"Left out {reason}.")
