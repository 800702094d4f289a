"""One row for each image that a learner knows."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.origins import Origins, path_of
from kcl.learner.catalogue.rows import Features, Images, Page, Rows, page_sized
from kcl.pipelines.images.known_files import KnownPixels
from kcl.pipelines.sources import rank_among_equals, rows_by_value

_VALUES_PER_BATCH = 2**22


class Catalogue:
    """Rows, with their classes and sources. It never changes.

    A row is named by its position. Those that are set aside come last.
    """

    def __init__(
        self,
        pages: Iterable[Page] = (),
        classes: Classes | None = None,
        origins: Origins | None = None,
    ) -> None:
        self.classes = classes or Classes()
        self.origins = origins or {}
        self.pages: list[Page] = []
        parts = (part for page in pages if len(page) for part in page.by_use())
        for page in sorted(parts, key=lambda page: page.is_aside):
            if self.pages and self.pages[-1].fits_with(page):
                self.pages[-1] += page
            else:
                self.pages.append(page)
        sizes = [len(page) for page in self.pages]
        self.rows = Rows.join([page.rows for page in self.pages])
        self.has_features = np.repeat([page.has_features for page in self.pages], sizes) > 0
        self._starts = np.cumsum([0, *sizes])

    @classmethod
    def of(cls, rows: Rows, batches: Iterable[np.ndarray] | None = None) -> "Catalogue":
        """Joins rows and their features, which come in batches of (rows, views, width)."""
        if batches is None:
            batches = [np.zeros((len(rows), 0, 0), np.float32)]

        def pages() -> Iterator[Page]:
            done = 0
            for batch in batches:
                for part in page_sized(batch):
                    yield Page.of(rows[done : done + len(part)], part)
                    done += len(part)

        return cls(pages())

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "Catalogue") -> "Catalogue":
        return self._of_pages([*self.pages, *other.pages])

    def _of_pages(self, pages: Iterable[Page]) -> "Catalogue":
        return Catalogue(pages, self.classes, self.origins)

    @property
    def in_use(self) -> "Catalogue":
        """The rows that are learned or held out, at their own positions."""
        return self._without_aside if self.pages and self.pages[-1].is_aside else self

    @cached_property
    def _without_aside(self) -> "Catalogue":
        return self._of_pages(page for page in self.pages if not page.is_aside)

    # Looking up

    @cached_property
    def by_digest(self) -> np.ndarray:
        """The positions in order of digest, which does not depend on the order of arrival."""
        return np.argsort(self.rows.digests, kind="stable")

    @cached_property
    def by_class(self) -> np.ndarray:
        """The positions in order of label, and then of digest."""
        return self.by_digest[np.argsort(self.rows.labels[self.by_digest], kind="stable")]

    def find(self, digests: np.ndarray) -> np.ndarray:
        """Returns each digest's position, or -1. Of two, as format 2 may hold, the later."""
        if not len(self):
            return np.full(len(digests), -1)
        after = np.searchsorted(self.rows.digests, digests, side="right", sorter=self.by_digest)
        found = self.by_digest[after - 1]
        return np.where(self.rows.digests[found] == digests, found, -1)

    @cached_property
    def _by_file(self) -> np.ndarray:
        return np.argsort(self.rows.files, kind="stable")

    def pixels_of_file(self, digest: int) -> KnownPixels | None:
        """Looks up the row that came from a file with these very bytes."""
        rows = self.rows
        place = np.searchsorted(rows.files, np.uint64(digest), sorter=self._by_file)
        if place == len(rows) or rows.files[self._by_file[place]] != digest:
            return None
        at = self._by_file[place]
        return KnownPixels(
            fitted=int(rows.fitted[at]).to_bytes(8, "little"),
            original=int(rows.pixels[at] or rows.originals[at]).to_bytes(8, "little"),
        )

    def path_of(self, row: int) -> str | None:
        return path_of(self.rows.records[row], self.origins)

    def holding(self, digests: np.ndarray) -> np.ndarray:
        """Returns the positions of all rows that have one of these digests."""
        return np.flatnonzero(np.isin(self.rows.digests, digests))

    def class_sizes(self, among: np.ndarray | bool = True) -> np.ndarray:
        """Counts each class's learned rows, of those that a mask marks."""
        labels = self.rows.labels[self.rows.learned & among]
        return np.bincount(labels, minlength=len(self.classes.names))

    def learned_sizes(self) -> np.ndarray:
        """Counts each class's learned images. Those without a row count as endless."""
        sizes = self.class_sizes().astype(float)
        sizes[list(self.classes.unrecorded)] = np.inf
        return sizes

    def classes_lacking_features(self) -> np.ndarray:
        """Marks the classes that have learned images whose features are not kept."""
        marked = self.class_sizes(~self.has_features) > 0
        marked[list(self.classes.unrecorded)] = True
        return marked

    @property
    def has_all_features(self) -> bool:
        return not self.classes_lacking_features().any()

    def sample(self, ordered: np.ndarray, total: int, most_per_class: int) -> np.ndarray:
        """Takes the first positions of each class: as many as `total` allows, or else one."""
        ranks = rank_among_equals(self.rows.labels[ordered])
        quota = np.searchsorted(np.cumsum(np.bincount(ranks)), total, side="right")
        return ordered[ranks < np.clip(quota, 1, most_per_class)]

    def features(self, at: np.ndarray) -> Features:
        """Gathers the features of rows that all have some."""
        shape = next((page.mantissas.shape[1:] for page in self.pages if page.has_features), (1, 0))
        found = Features(np.empty((len(at), *shape), np.float16), np.empty(len(at), np.int16))
        for number, which, within in self._by_page(at):
            found.mantissas[which] = self.pages[number].mantissas[within]
            found.exponents[which] = self.pages[number].exponents[within]
        return found

    def images(self, at: np.ndarray, width: int) -> Images:
        features = self.features(at)[:][:, 0].reshape(len(at), width)
        return Images(features, self.rows.labels[at], self.rows.digests[at])

    def batches(self, marked: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields (features, labels) of the rows that a mask marks, class by class."""
        positions = self.by_class[marked[self.by_class]]
        if not len(positions):
            return
        size = max(_VALUES_PER_BATCH // self.features(positions[:1]).mantissas.size, 1)
        for start in range(0, len(positions), size):
            at = positions[start : start + size]
            yield self.features(at)[:], self.rows.labels[at]

    def mask(self, at: np.ndarray) -> np.ndarray:
        marked = np.zeros(len(self), bool)
        marked[at] = True
        return marked

    def _by_page(self, at: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yields a page's number, which of these positions lie on it, and where."""
        numbers = np.searchsorted(self._starts, at, side="right") - 1
        for number, which in rows_by_value(numbers).items():
            yield number, which, at[which] - self._starts[number]

    # Changing

    def only(self, marked: np.ndarray) -> "Catalogue":
        """Keeps the rows that a mask marks."""
        parts = np.split(marked, self._starts[1:])
        pairs = zip(self.pages, parts, strict=False)
        return self._of_pages(page if part.all() else page[part] for page, part in pairs)

    def edited(self, at: np.ndarray, **columns: Any) -> "Catalogue":
        """Gives these rows new values: one for each of them, or one for all."""
        pages = list(self.pages)
        for number, which, within in self._by_page(at):
            rows = pages[number].rows
            for name, values in columns.items():
                column = getattr(rows, name).copy()
                column[within] = values[which] if isinstance(values, np.ndarray) else values
                rows = replace(rows, **{name: column})
            pages[number] = replace(pages[number], rows=rows)
        return self._of_pages(pages)

    def with_classes(self, classes: Classes, origins: Origins | None = None) -> "Catalogue":
        other = copy.copy(self)
        other.classes = classes
        other.origins = self.origins if origins is None else origins
        vars(other).pop("_without_aside", None)
        return other

    def replacing(self, rows: "Catalogue") -> "Catalogue":
        """Puts these rows in place of those that have their ids."""
        return self.only(~np.isin(self.rows.digests, rows.rows.digests)) + rows

    def without_learned_features(self) -> "Catalogue":
        """Drops the features of all rows but the held-out ones."""
        losing = self.has_features & ~self.rows.held_out
        return self.only(~losing) + Catalogue.of(self.rows[losing])
