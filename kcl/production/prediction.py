"""From images in any form to labels and scores."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from kcl.pipelines.errors import InputError
from kcl.pipelines.folders import find_files, inspect
from kcl.pipelines.images import ImageFormat, decode, to_uint8, with_channel_axis
from kcl.pipelines.sources import Source
from kcl.production.novelty import UNKNOWN_ABOVE
from kcl.production.reports import Prediction
from kcl.production.state import LearnerState


def unlabelled(
    images: Any, format: ImageFormat, pixel_range: tuple[float, ...] | None
) -> tuple[Source, list[str | None]]:
    """A source for files, folders or arrays, and each image's path if it has one."""
    items: Any = [images] if isinstance(images, str | os.PathLike) else images
    if len(items) and isinstance(items[0], str | os.PathLike):
        paths = [path for item in items for path in _image_files(Path(item).expanduser())]
        return Source.from_loader(
            lambda row: decode(paths[row]), np.zeros(len(paths), np.int32), format
        ), [*paths]

    def load(row: int) -> np.ndarray:
        return with_channel_axis(to_uint8(np.asarray(items[row]), pixel_range))

    if getattr(items, "ndim", None) == 3 and items.shape[-1] in (1, 3, 4):
        raise InputError(
            f"Expected a batch of images. For one of shape {items.shape}, pass [image]."
        )
    for row in range(len(items)):  # so that an error is raised here, not inside tf.data
        load(row)
    return Source.from_loader(load, np.zeros(len(items), np.int32), format), [None] * len(items)


def _image_files(path: Path) -> list[str]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give image files or folders.")
    photos = inspect(list(find_files(path)) if path.is_dir() else [str(path)])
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
