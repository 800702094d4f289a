"""A look at a run's data and backbone, from which some of its defaults follow."""

import contextlib
import functools
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from kcl.encoders.spec import look_trained
from kcl.options.data import DataOptions
from kcl.options.defaults import Circumstances
from kcl.options.experiment import Given
from kcl.options.network import NetworkOptions
from kcl.pipelines.datasets.columns import TableOptions
from kcl.pipelines.datasets.layouts import find_files, named_as_image
from kcl.pipelines.datasets.tables import TableReader
from kcl.pipelines.images.known_files import last_change
from kcl.pipelines.paths import absolute, names_a_path

_MNIST_SIDE = 28
_IMAGES_TO_LOOK_AT = 8
# Loading it in full will say what is wrong with it.
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile)


def circumstances_of(values: dict[str, Any], given: Given) -> Circumstances:
    return Circumstances(
        small_and_grey=_is_small_and_grey(DataOptions.resolved(values), given),
        pretrained=_is_pretrained(NetworkOptions.pick(values), given),
    )


def _is_small_and_grey(data: DataOptions, given: Given) -> bool:
    if given.tasks is not None:
        with contextlib.suppress(*_UNREADABLE):
            (images, _), _ = given.tasks[0]
            return _are_like_mnist([np.shape(images[0])])
        return False
    if data.dataset == "mnist_sample" or not names_a_path(data.dataset):
        return "mnist" in data.dataset.lower()  # its family in tensorflow-datasets
    path = absolute(data.dataset)
    table_options = TableOptions(data.path_column, data.label_column, data.images_dir)
    return _begins_like_mnist(Path(path), table_options, last_change(path))


@functools.lru_cache(16)  # a sweep asks for each of its runs
def _begins_like_mnist(path: Path, table_options: TableOptions, as_of: object) -> bool:
    with contextlib.suppress(*_UNREADABLE, Image.DecompressionBombError):
        return _are_like_mnist(
            [*itertools.islice(_shapes(path, table_options), _IMAGES_TO_LOOK_AT)]
        )
    return False


def _are_like_mnist(shapes: list[tuple[int, ...]]) -> bool:
    return bool(shapes) and all(
        len(shape) > 1 and max(shape) <= _MNIST_SIDE and shape[2:] in ((), (1,)) for shape in shapes
    )


def _shapes(path: Path, table_options: TableOptions) -> Iterator[tuple[int, ...]]:
    """Yields the shapes of a data set's images, from their headers alone."""
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive, archive.open("x_train.npy") as array:
            np.lib.format.read_magic(array)
            yield np.lib.format.read_array_header_1_0(array)[0][1:]
        return
    files: Iterator[str] = filter(named_as_image, find_files(path))
    if not path.is_dir():
        files = (row.path for row in TableReader(table_options, (), {}).of_file(path))
    for file in files:
        with Image.open(file) as image:
            yield image.height, image.width, Image.getmodebands(Image.getmodebase(image.mode))


def _is_pretrained(network: NetworkOptions, given: Given) -> bool:
    if given.backbone is not None:
        return look_trained(given.backbone.get_weights())
    if network.backbone_kind != "file":
        return network.backbone_kind == "preset"
    path = absolute(network.backbone)
    return _holds_trained_weights(path, last_change(path))


@functools.lru_cache(16)
def _holds_trained_weights(path: str, as_of: object) -> bool:
    """Reads the weights without the layers, whose classes may not be imported yet."""
    vectors = []

    def note(_: str, part: Any) -> None:
        if isinstance(part, h5py.Dataset) and part.ndim == 1:
            vectors.append(part[()])

    with contextlib.suppress(*_UNREADABLE), contextlib.ExitStack() as files:
        weights: Any = path
        if zipfile.is_zipfile(path):
            archive = files.enter_context(zipfile.ZipFile(path))
            weights = files.enter_context(archive.open("model.weights.h5"))
        files.enter_context(h5py.File(weights)).visititems(note)
    return look_trained(vectors)
