"""The new photos that `kcl review` was given. A thread reads them while the page works."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kcl.encoders.encoder import sharing_features
from kcl.errors import InputError, first_line
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.identity import find_photos, rows_of
from kcl.learner.catalogue.rows import Rows
from kcl.learner.results import example_id
from kcl.learner.unlabelled import Embedder
from kcl.pipelines.images.known_files import file_digest
from kcl.pipelines.sources import Source

_FILES_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Photos:
    """Photos that the learner does not know, by their content. Copies stand once."""

    rows: Rows = field(default_factory=lambda: Rows.join([]))
    paths: np.ndarray = field(default_factory=lambda: np.zeros(0, object))
    features: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    @classmethod
    def join(cls, parts: Sequence["Photos"]) -> "Photos":
        parts = [part for part in parts if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else cls()
        return cls(
            Rows.join([part.rows for part in parts]),
            np.concatenate([part.paths for part in parts]),
            np.concatenate([part.features for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, at: np.ndarray) -> "Photos":
        return Photos(self.rows[at], self.paths[at], self.features[at])

    @cached_property
    def keys(self) -> list[str]:
        return [*map(example_id, self.rows.digests)]

    @cached_property
    def places(self) -> dict[str, int]:
        return {key: place for place, key in enumerate(self.keys)}


class Pile:
    """Takes over the features of an earlier pile, as far as they still hold."""

    def __init__(
        self,
        files: Sequence[str],
        embedder: Embedder,
        catalogue: Catalogue,
        *,
        caches_features: bool,
        earlier: "Pile | None" = None,
    ) -> None:
        self.embedder = embedder
        self.unreadable: list[str] = []  # the reasons
        self.problem: str | None = None  # that has ended the reading
        self._catalogue = catalogue
        self._caches_features = caches_features
        self._lock = threading.Lock()
        self._is_stopped = False
        kept = Photos()
        if earlier is not None:
            earlier.stop()
            if len(earlier.photos) and earlier.embedder.identity == embedder.identity:
                kept = earlier.photos[find_photos(catalogue.rows, earlier.photos.rows) < 0]
        self._parts = [kept]
        self._digests = set(kept.rows.digests.tolist())
        self.total = len(files)
        self.done = len(kept)
        has_features = set(kept.paths)
        waiting = [file for file in files if file not in has_features]
        self._thread = threading.Thread(target=self._read_all, args=(waiting,))
        self._thread.start()

    @property
    def photos(self) -> Photos:
        with self._lock:
            self._parts = [Photos.join(self._parts)]
            return self._parts[0]

    @property
    def is_reading(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self._is_stopped = True
        self._thread.join()

    def _read_all(self, files: list[str]) -> None:
        try:
            with sharing_features(self._caches_features):
                for start in range(0, len(files), _FILES_AT_ONCE):
                    if self._is_stopped:
                        return
                    part = files[start : start + _FILES_AT_ONCE]
                    for source in self._sources([*filter(self._may_be_new, part)]):
                        self._add(source)
                    self.done += len(part)
        except Exception as error:  # a user's backbone may raise anything
            self.problem = first_line(error)

    def _may_be_new(self, file: str) -> bool:
        with contextlib.suppress(OSError):
            return self._catalogue.pixels_of_file(file_digest(file)) is None
        return True

    def _sources(self, files: list[str]) -> list[Source]:
        """Reads files together or, if one is broken, each alone."""
        try:
            return [self.embedder.reading.source(files)] if files else []
        except InputError as error:
            if len(files) > 1:
                return [source for file in files for source in self._sources([file])]
            self.unreadable.append(first_line(error))
            return []

    def _add(self, source: Source) -> None:
        rows = rows_of(source)
        new = []
        for row in np.flatnonzero(find_photos(self._catalogue.rows, rows) < 0).tolist():
            if int(rows.digests[row]) not in self._digests:
                self._digests.add(int(rows.digests[row]))
                new.append(row)
        if not new:
            return
        source = source.take(np.array(new))
        paths = np.array(source.paths(), object)
        photos = Photos(rows[np.array(new)], paths, self.embedder.embed(source))
        with self._lock:
            self._parts.append(photos)
