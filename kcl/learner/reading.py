"""Reading the images that a learner is given, in its format and its range."""

import itertools
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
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
from kcl.pipelines.datasets.folders import inspect
from kcl.pipelines.datasets.layouts import files_at
from kcl.pipelines.datasets.names import ClassNames
from kcl.pipelines.images.image_format import FormatRequest, ImageFormat
from kcl.pipelines.images.pixels import PixelRange, PixelReader, RememberedRange, is_path
from kcl.pipelines.limits import check_limit
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Data, Source

_FILES_AT_ONCE = 1024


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

    def labelled(self, data: Any) -> Data:
        known = {*self.state.ids_by_any_name, *self.known_names}
        return loading.load(
            data,
            replace(self.request, decodes_once=True),
            self.pixel_range,
            self.class_names,
            known,
            self.skip_unreadable,
            table_options=self.table_options,
            held_out=self.held_out,
        )

    def labelled_with_warnings(self, data: Any) -> Data:
        """For a call that has no report in which to list the skipped files."""
        loaded = self.labelled(data)
        _warn_of_skipped(loaded.skipped)
        return loaded

    def unlabelled(self, images: Any) -> tuple[Source, list[str | None]]:
        """A source for files, folders or images in memory, and each image's path if it has one."""
        assert isinstance(self.state, LearnerState)
        return _unlabelled(images, self.state.format, self.pixel_range, self.skip_unreadable)


class _ReaderOfFew(PixelReader):
    """Remembers its last file, so that a lone one is not decoded again after its check."""

    _last: tuple[str | bytes, np.ndarray] | None = None

    def __call__(self, image: Any) -> np.ndarray:
        if not isinstance(image, str | bytes):  # its pixels may change
            return super().__call__(image)
        last = self._last
        if last is None or last[0] is not image:
            self._last = last = image, super().__call__(image)
        return last[1]


def _unlabelled(
    images: Any, format: ImageFormat, pixel_range: PixelRange, skip_unreadable: bool
) -> tuple[Source, list[str | None]]:
    if getattr(images, "ndim", None) == 3 and images.shape[-1] in (1, 3, 4):
        raise InputError(
            f"Expected a batch of images. For one of shape {images.shape}, pass [image]."
        )
    if isinstance(images, tf.data.Dataset):
        images = images_of(images)
    if is_path(images) or isinstance(images, Image.Image | bytes):
        images = [images]
    if not isinstance(images, Iterable) or getattr(images, "ndim", 1) == 0:
        raise InputError(f"Expected images, their paths or a folder. Received {images!r:.60}.")
    read = _ReaderOfFew(pixel_range)
    items = list[Any]()
    for item in images:
        if is_path(item):
            items += itertools.chain(
                *_image_files(local_path(item, "An image"), read, skip_unreadable)
            )
        else:
            read(item)  # so that an error is raised here, not inside tf.data
            items.append(item)
        check_limit("images", len(items))
    read.check()
    paths = [item if is_path(item) else None for item in items]
    origins = np.array([path or row for row, path in enumerate(paths)], object)
    return replace(source_of(items, read, format), origins=origins), paths


def readable_files(
    paths: Sequence[Any], pixel_range: PixelRange, skip_unreadable: bool = False
) -> Iterator[list[str]]:
    """The images at these paths in parts, each of which is checked when its turn comes."""
    read = PixelReader(pixel_range)
    waiting = list[str]()
    for path in paths:
        for files in _image_files(local_path(path, "An image"), read, skip_unreadable):
            waiting += files
            if len(waiting) >= _FILES_AT_ONCE // 2 and not read.all_blank:
                yield waiting
                waiting = []
    read.check()
    yield waiting


def files_for(
    remembered: PixelRange,
    paths: Sequence[Any],
    pixel_range: PixelRange = None,
    skip_unreadable: bool = False,
) -> list[str]:
    """All that a learner with this remembered range can read at these paths."""
    parts = readable_files(paths, pixel_range or remembered, skip_unreadable)
    return [file for part in parts for file in part]


def source_of(items: list[Any], read: PixelReader, format: ImageFormat) -> Source:
    return Source.from_loader(lambda row: read(items[row]), np.zeros(len(items), np.int32), format)


def _image_files(
    path: Path, read: PixelReader, skip_unreadable: bool = False
) -> Iterator[list[str]]:
    files = files_at(path)
    found = False
    while part := list(itertools.islice(files, _FILES_AT_ONCE)):
        photos, skipped = inspect(part, read, True, skip_unreadable)
        _warn_of_skipped(skipped)
        found |= bool(photos or skipped)
        yield [photo.path for photo in photos]
    if not found:
        raise InputError(f"{path} {'holds no images' if path.is_dir() else 'is not an image'}.")


def _warn_of_skipped(skipped: dict[str, str]) -> None:
    for reason in skipped.values():
        logging.getLogger("kcl").warning(f"Left out {reason}.")
