"""From images in any form to labels and scores."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kcl.backend.tensorflow_internals import leaving_no_kernels
from kcl.classifiers.novelty import UNKNOWN_ABOVE
from kcl.errors import InputError, through_tf_data
from kcl.learner.learner_state import LearnerState
from kcl.learner.reports import Prediction
from kcl.options.learner import UpdateOptions
from kcl.pipelines.datasets.folders import inspect
from kcl.pipelines.datasets.layouts import files_at
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.images.pixels import PixelRange, PixelReader, is_path
from kcl.pipelines.limits import check_limit
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Source

_FILES_AT_ONCE = 1024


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


def unlabelled(
    images: Any, format: ImageFormat, pixel_range: PixelRange
) -> tuple[Source, list[str | None]]:
    """A source for files, folders or images in memory, and each image's path if it has one."""
    if getattr(images, "ndim", None) == 3 and images.shape[-1] in (1, 3, 4):
        raise InputError(
            f"Expected a batch of images. For one of shape {images.shape}, pass [image]."
        )
    if is_path(images) or isinstance(images, Image.Image | bytes):
        images = [images]
    if not isinstance(images, Iterable) or getattr(images, "ndim", 1) == 0:
        raise InputError(f"Expected images, their paths or a folder. Received {images!r:.60}.")
    read = _ReaderOfFew(pixel_range)
    items = list[Any]()
    for item in images:
        if is_path(item):
            items += itertools.chain(*_image_files(local_path(item, "An image"), read))
        else:
            read(item)  # so that an error is raised here, not inside tf.data
            items.append(item)
        check_limit("images", len(items))
    read.check()
    return _source(items, read, format), [item if is_path(item) else None for item in items]


def readable_files(
    paths: Sequence[Any], pixel_range: PixelRange = None, skip_unreadable: bool = False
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


def streamed(
    state: LearnerState, paths: Sequence[Any], top_k: int, update_options: UpdateOptions
) -> Iterator[Prediction]:
    read = PixelReader(update_options.pixel_range)
    for files in readable_files(paths, update_options.pixel_range, update_options.skip_unreadable):
        with through_tf_data(), leaving_no_kernels():
            made = list(predictions(state, _source(files, read, state.format), [*files], top_k))
        yield from made


def _source(items: list[Any], read: PixelReader, format: ImageFormat) -> Source:
    return Source.from_loader(lambda row: read(items[row]), np.zeros(len(items), np.int32), format)


def _image_files(
    path: Path, read: PixelReader, skip_unreadable: bool = False
) -> Iterator[list[str]]:
    files = files_at(path)
    found = False
    while part := list(itertools.islice(files, _FILES_AT_ONCE)):
        photos, skipped = inspect(part, read, True, skip_unreadable)
        warn_of_skipped(skipped)
        found |= bool(photos or skipped)
        yield [photo.path for photo in photos]
    if not found:
        raise InputError(f"{path} {'holds no images' if path.is_dir() else 'is not an image'}.")


def warn_of_skipped(skipped: dict[str, str]) -> None:
    for reason in skipped.values():
        logging.getLogger("kcl").warning(f"Left out {reason}.")


def predictions(
    state: LearnerState, source: Source, paths: list[str | None], top_k: int
) -> Iterator[Prediction]:
    names = list(state.ids)
    novelty = state.novelty
    remaining = iter(paths)
    for features, _ in state.method.image_encoder.embed_batches(source):
        logits = state.logits(features)
        scores = state.probabilities(logits)
        shares = [None] * len(logits)
        if novelty and novelty.ready:
            shares = novelty.traced(features).numpy()
        for row, share in enumerate(shares):
            best = np.argsort(-logits[row], kind="stable")[:top_k]
            top = tuple((names[column], float(scores[row, column])) for column in best)
            label, score = top[0]
            yield Prediction(
                label=label,
                score=score,
                top=top,
                path=next(remaining),
                novelty=None if share is None else float(share),
                unknown=None if share is None else bool(share > UNKNOWN_ABOVE),
            )
