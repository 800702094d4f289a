"""The version that a server answers with, and taking up a newer one."""

import contextlib
import io
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kcl.errors import InputError, first_line
from kcl.pipelines.images.decoding import pixels_to_decode
from kcl.pipelines.sources import Source
from kcl.prediction.predictor import Prediction, Predictor
from kcl.store.versions import Store, Version


@dataclass(frozen=True, eq=False)
class Served:
    """One version. A request keeps the one that it began with."""

    predictor: Predictor
    number: int

    def pixels_of(self, image: bytes | np.ndarray) -> int:
        """Counts the pixels that decoding takes. It is 0 for a file that `fitted` will refuse."""
        if isinstance(image, np.ndarray):
            return int(image[..., 0].size)
        with contextlib.suppress(Exception):  # Pillow raises many kinds on a damaged file
            return pixels_to_decode(io.BytesIO(image), self.predictor.format.least_jpeg_side)
        return 0

    def fitted(self, image: bytes | np.ndarray) -> np.ndarray | InputError:
        """A file's bytes or an array in the learner's format, or why it cannot be read."""
        read = self.predictor.reading().reader()
        try:
            pixels = read(image)
            read.check()
        except InputError as error:
            return error
        return self.predictor.format.conform(pixels)

    def predictions(self, images: list[np.ndarray], top_k: int) -> list[Prediction]:
        labels = np.zeros(len(images), np.int32)
        source = Source.from_array(np.stack(images), labels, self.predictor.format)
        return list(self.predictor.predict(source, top_k))


class Versions:
    """It only reads the folder. `pinned` names a version that is never replaced."""

    def __init__(
        self, store: Store, predictor_of: Callable[[Version], Predictor], pinned: int | None = None
    ) -> None:
        self._store = store
        self._predictor_of = predictor_of
        self._pinned = pinned
        self._seen = self._newest_files()
        self.current = self._load()
        self.failures = 0

    def _load(self) -> Served:
        def read() -> Served:
            version = self._store.version(number=self._pinned)
            return Served(self._predictor_of(version), version.number)

        served = self._store.reading(read)
        served.predictions([np.zeros(served.predictor.format.shape, np.uint8)], top_k=1)  # warms up
        return served

    def _newest_files(self) -> Any:
        """It changes with a new version, and as a copy of one is completed or mended."""
        try:
            files = set[Path]()
            for version in self._store.versions()[-1:]:
                shared = map(version.path_of, version.stated("digests", if_damaged={}))
                files |= {*version.path.rglob("*"), *filter(Path.exists, shared)}
            return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}
        except InputError:  # of a later format, which loading will say
            return self._store.versions()
        except OSError:
            return None

    def refresh(self) -> None:
        newest = self._newest_files()
        if self._pinned is not None or newest in (None, self._seen):
            return
        self._seen = newest
        log = logging.getLogger("kcl")
        try:
            self.current = self._load()
        except Exception as error:  # whatever is wrong with it, the service goes on
            self.failures += 1
            log.warning(f"Version {self.current.number} stays in service: {first_line(error)}")
        else:
            log.info(f"Serving version {self.current.number}.")
