"""Photos at a network's size, kept from their check so that no later pass decodes them again."""

import contextlib
import os
import tempfile
import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Source, digest_of

_BYTES_IN_MEMORY = 2**24
_MOST_BYTES = 2**31  # about 14,000 photos of 224 pixels


class FittedPhotos:
    """The first lie in memory, and more in a temporary file. The rest keep only their digests."""

    def __init__(self, format: ImageFormat) -> None:
        self._format = format
        self.shape = format.shape
        self._file: IO[bytes] | None = None
        self._end = 0
        self._lock = threading.Lock()
        self._in_memory: dict[Hashable, np.ndarray] = {}
        self._offsets: dict[Hashable, int] = {}
        self.digests: dict[Hashable, bytes] = {}

    def add(self, key: Hashable, image: np.ndarray) -> None:
        """From any thread."""
        fitted = self._format.conform(image)
        self.digests[key] = digest_of(fitted)
        with self._lock:
            offset = self._end
            self._end += fitted.nbytes
        if offset + fitted.nbytes <= _BYTES_IN_MEMORY:
            self._in_memory[key] = fitted
        elif offset + fitted.nbytes <= _MOST_BYTES:
            with contextlib.suppress(OSError):  # the disk is full
                if os.pwrite(self._descriptor(), fitted.tobytes(), offset) == fitted.nbytes:
                    self._offsets[key] = offset

    def _descriptor(self) -> int:
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as its sources do)
                weakref.finalize(self, self._file.close)
            return self._file.fileno()

    def _kept(self, key: Hashable) -> np.ndarray | None:
        if key not in self._offsets:
            return self._in_memory.get(key)
        content = os.pread(self._descriptor(), int(np.prod(self.shape)), self._offsets[key])
        return np.frombuffer(content, np.uint8).reshape(self.shape)

    def serving(self, source: Source, keys: Sequence[Hashable]) -> Source:
        """The source of these images, reading from here where it can."""

        def read(rows: np.ndarray, crops: np.ndarray | None) -> np.ndarray:
            if crops is not None:
                return source.read(rows, crops)
            images = np.empty((len(rows), *self.shape), np.uint8)
            for place, row in enumerate(rows):
                kept = self._kept(keys[row])
                images[place] = source.read(np.array([row]))[0] if kept is None else kept
            return images

        if not all(key in self.digests for key in keys):
            return replace(source, reader=read)
        digests = np.array([self.digests[key] for key in keys], "V16")
        return replace(source, reader=read, digests=digests)
