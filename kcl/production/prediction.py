"""From images in any form to labels and scores."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops
from PIL import Image

from kcl.pipelines.errors import InputError
from kcl.pipelines.folders import inspect
from kcl.pipelines.images import ImageFormat
from kcl.pipelines.layouts import find_files
from kcl.pipelines.limits import check_limit
from kcl.pipelines.paths import local_path
from kcl.pipelines.pixels import PixelRange, PixelReader, is_path
from kcl.pipelines.sources import Source
from kcl.production.novelty import UNKNOWN_ABOVE
from kcl.production.reports import Prediction
from kcl.production.state import LearnerState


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
    read, items = PixelReader(pixel_range), list[Any]()
    for item in images:
        if is_path(item):
            items += _image_files(local_path(item, "An image"), read)
        else:
            read(item)  # so that an error is raised here, not inside tf.data
            items.append(item)
        check_limit("images", len(items))
    read.check()
    source = Source.from_loader(
        lambda row: read(items[row]), np.zeros(len(items), np.int32), format
    )
    return source, [item if is_path(item) else None for item in items]


def _image_files(path: Path, read: PixelReader) -> list[str]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give image files or folders.")
    photos = inspect([*find_files(path)] if path.is_dir() else [str(path)], read, skip_notes=True)
    if not photos:
        raise InputError(f"{path} {'holds no images' if path.is_dir() else 'is not an image'}.")
    return [photo.path for photo in photos]


def predictions(
    state: LearnerState, source: Source, paths: list[str | None], top_k: int
) -> Iterator[Prediction]:
    names, novelty, remaining = list(state.ids), state.novelty, iter(paths)
    for features, _ in state.method.image_encoder.embed_batches(source):
        logits = state.logits(features)
        scores = ops.softmax(logits * (state.sharpness or 1.0)).numpy()
        shares = novelty(features).numpy() if novelty and novelty.ready else [None] * len(logits)
        for row, share in enumerate(shares):
            best = np.argsort(-logits[row], kind="stable")[:top_k]
            top = tuple((names[column], float(scores[row, column])) for column in best)
            strangeness = () if share is None else (float(share), bool(share > UNKNOWN_ABOVE))
            yield Prediction(*top[0], top, next(remaining), *strangeness)
