"""From images in any form to labels and scores."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from kcl.engine.evaluation import outputs
from kcl.pipelines.errors import InputError
from kcl.pipelines.folders import find_files, inspect
from kcl.pipelines.images import ImageFormat, decode, to_uint8, with_channel_axis
from kcl.pipelines.sources import Source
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
    names, ids = list(state.ids), list(state.ids.values())
    rows = (
        pair
        for _, logits in outputs(state.method, source)
        for pair in zip(logits[:, ids], ops.softmax(logits[:, ids]).numpy(), strict=True)
    )
    for path, (logits, scores) in zip(paths, rows, strict=True):
        top = tuple(
            (names[i], float(scores[i])) for i in np.argsort(-logits, kind="stable")[:top_k]
        )
        yield Prediction(*top[0], top, path)
