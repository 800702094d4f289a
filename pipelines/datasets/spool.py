"""Random access to images that arrive in sequence, by way of one file on disk."""

import hashlib
import threading
import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import IO, Any

import numpy as np

from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.images.pixels import PixelReader
from kcl.pipelines.sources import Source

_ENCODED = (0, 0, 3)  # stands for the shape of an image that is stored as its file's bytes
_MOST_MAPPED_BYTES = 2**30


def write_spool(examples: Iterable[tuple[np.ndarray | bytes, Any]], file: IO[bytes]) -> dict:
    """Write uint8 or encoded images to `file`. Returns the arrays that index it."""
    offsets = [0]
    shapes = []
    labels = []
    digest = hashlib.sha256()
    for image, label in examples:
        content = image if isinstance(image, bytes) else image.tobytes()
        shapes.append(_ENCODED if isinstance(image, bytes) else image.shape)
        offsets.append(offsets[-1] + file.write(content))
        labels.append(label)
        digest.update(content)
    file.flush()
    return {
        "offsets": np.array(offsets),
        "shapes": np.array(shapes, np.int32),
        "labels": np.array(labels),
        "digest": np.array(digest.hexdigest()),
    }


class Spool:
    """Reads what `write_spool` wrote. It closes the file when it is no longer used."""

    def __init__(self, file: IO[bytes], index: dict) -> None:
        self.labels: np.ndarray = index["labels"]
        self.digest = str(index["digest"])
        self._file = file
        self._offsets = index["offsets"]
        self._shapes = index["shapes"]
        self._file_digests = index.get("files")
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    def shapes(self) -> set[tuple[int, ...]]:
        """The image shapes that occur. Encoded images count as being of mixed sizes."""
        shapes = {tuple(shape) for shape in np.unique(self._shapes, axis=0).tolist()}
        return shapes | {(1, 1, 3)} if _ENCODED in shapes else shapes

    def source(self, labels: np.ndarray, format: ImageFormat) -> Source:
        return replace(self._images(labels, format), files=self._file_digests)

    def _images(self, labels: np.ndarray, format: ImageFormat) -> Source:
        shape, *others = self.shapes()
        if not others and self._offsets[-1] <= _MOST_MAPPED_BYTES:
            images = np.memmap(self._file, np.uint8, "r", shape=(len(labels), *shape))
            return Source.from_array(images, labels, format)
        files = self._content if (self._shapes == _ENCODED).all() else None
        return Source.from_loader(self._load, labels, format, files)

    def _content(self, row: int) -> bytes:
        with self._lock:
            self._file.seek(self._offsets[row])
            return self._file.read(self._offsets[row + 1] - self._offsets[row])

    def _load(self, row: int) -> np.ndarray:
        content = self._content(row)
        if tuple(self._shapes[row]) == _ENCODED:
            return PixelReader()(content)
        return np.frombuffer(content, np.uint8).reshape(self._shapes[row])
