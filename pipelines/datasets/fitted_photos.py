"""Photos at a network's size, kept from their check so that no later pass decodes them again."""

import contextlib
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Source, digest_of

_MOST_BYTES = 2**31  # about 14,000 photos of 224 pixels


class FittedPhotos:
    """They lie in a temporary file. Those for which it has no room keep only their digests."""

    def __init__(self, format: ImageFormat) -> None:
        self._format = format
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as its sources)
        self._end = 0
        self._lock = threading.Lock()
        self._offsets: dict[str, int] = {}
        self._digests: dict[str, bytes] = {}
        weakref.finalize(self, self._file.close)

    def add(self, path: str, image: np.ndarray) -> None:
        """From any thread."""
        fitted = self._format.conform(image)
        self._digests[path] = digest_of(fitted)
        with self._lock:
            offset = self._end
            self._end += fitted.nbytes
        if offset + fitted.nbytes > _MOST_BYTES:
            return
        with contextlib.suppress(OSError):  # the disk is full
            if os.pwrite(self._file.fileno(), fitted.tobytes(), offset) == fitted.nbytes:
                self._offsets[path] = offset

    def serving(self, source: Source, paths: Sequence[str]) -> Source:
        """The source of these files, with its digests, reading from here where it can."""
        shape = self._format.shape
        size = int(np.prod(shape))

        def read(rows: np.ndarray, crops: np.ndarray | None) -> np.ndarray:
            if crops is not None:
                return source.read(rows, crops)
            images = np.empty((len(rows), *shape), np.uint8)
            for place, row in enumerate(rows):
                offset = self._offsets.get(paths[row])
                if offset is None:
                    images[place] = source.read(np.array([row]))[0]
                else:
                    content = os.pread(self._file.fileno(), size, offset)
                    images[place] = np.frombuffer(content, np.uint8).reshape(shape)
            return images

        digests = np.array([self._digests[path] for path in paths], "V16")
        return replace(source, reader=read, digests=digests)
