"""Tasks that the user has cut: a folder each, or a pair of training and test data each."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kcl.errors import InputError
from kcl.pipelines.datasets.layouts import subfolders
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.datasets.names import natural_key
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.images.pixels import PixelRange
from kcl.pipelines.limits import check_limit
from kcl.pipelines.sources import Data

_Loader = Callable[[FormatRequest], Data]


def load_task_folders(
    root: Path, request: FormatRequest, pixel_range: PixelRange
) -> dict[str, Data]:
    """Each subfolder's data under a title for messages. Numbers in names go by their value."""
    folders = subfolders(root) if root.is_dir() else []
    if not folders:
        raise InputError(f"--stream=folders needs a subfolder for each task, and {root} has none.")
    folders.sort(key=lambda path: natural_key(path.name))
    loaders = {f"The task {f.name}": partial(load, f, pixel_range=pixel_range) for f in folders}
    return _in_one_format(loaders, request)


def load_task_pairs(
    pairs: Sequence[Any], request: FormatRequest, pixel_range: PixelRange
) -> dict[str, Data]:
    """The same for (train, test) pairs, of which each is anything that `load` takes."""
    if not pairs:
        raise InputError("The list of tasks is empty. Give one (train, test) pair for each task.")
    loaders = {f"Task {n}": partial(_load_pair, p, pixel_range) for n, p in enumerate(pairs, 1)}
    return _in_one_format(loaders, request)


def _load_pair(pair: Any, pixel_range: PixelRange, request: FormatRequest) -> Data:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or isinstance(pair[0], np.ndarray):
        raise InputError("Expected a pair (train, test), such as ((x, y), (x_test, y_test)).")
    train = load(pair[0], request, pixel_range)
    train.check_trainable()
    if pair[1] is None:
        return train
    test = load(
        pair[1], FormatRequest.exactly(train.train.format), pixel_range, None, train.class_names
    )
    labels = {name: label for label, name in enumerate(train.class_names)}
    new_label = np.array([labels.setdefault(name, len(labels)) for name in test.class_names])
    return replace(
        train,
        class_names=tuple(labels),
        test=test.for_scoring().relabel(new_label),
        test_is_validation=test.test_is_validation,
        fingerprint=joint_fingerprint([train, test]),
    )


def joint_fingerprint(parts: Sequence[Data]) -> str:
    return hashlib.sha256(" ".join(data.fingerprint for data in parts).encode()).hexdigest()


def _in_one_format(loaders: Mapping[str, _Loader], request: FormatRequest) -> dict[str, Data]:
    def named_on_error(title: str, request: FormatRequest) -> Data:
        try:
            return loaders[title](request)
        except InputError as error:
            raise InputError(f"{title}: {error}") from error

    check_limit("tasks", len(loaders))
    parts = {title: named_on_error(title, request) for title in loaders}
    common = request.settle({data.train.format.shape for data in parts.values()})
    again = [title for title, data in parts.items() if data.train.format != common]
    return parts | {title: named_on_error(title, FormatRequest.exactly(common)) for title in again}
