"""One row for each image that a learner knows."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from kcl.errors import InputError
from kcl.pipelines.images.known_files import KnownPixels
from kcl.pipelines.sources import rank_among_equals, rows_by_value

# A change copies the pages that it touches, and a save writes those. The others are shared.
ROWS_PER_PAGE = 1024
_VALUES_PER_BATCH = 2**22


def name_digest(name: str) -> np.uint64:
    return np.frombuffer(hashlib.sha256(name.encode()).digest(), "<u8")[0]


@dataclass(frozen=True, eq=False)
class Rows:
    """All that is known of some images but their features, with an array for each column."""

    digests: np.ndarray  # of the pixels as the backbone gets them
    originals: np.ndarray  # of the pixels before resizing, by which feature caches know them
    files: np.ndarray  # of its file's bytes, or 0 if it came from none
    labels: np.ndarray
    came_as: np.ndarray  # the digest of the class name under which each last came
    updates: np.ndarray  # the number of the update that brought each, or 0 if that is not known
    held_out: np.ndarray
    shaped_features: np.ndarray  # its update trained the backbone or gave the patch filters
    paths: np.ndarray  # None for an image that came from no file

    @classmethod
    def of(cls, digests: np.ndarray, **columns: Any) -> "Rows":
        """A single value stands for a whole column, and a missing column is blank."""
        given = columns | {"digests": digests}
        return cls(
            **{
                name: np.full(len(digests), given.get(name, blank), dtype)
                for name, (dtype, blank) in _COLUMNS.items()
            }
        )

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        if not parts:
            return cls.of(np.zeros(0))
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, at: np.ndarray | slice) -> "Rows":
        return Rows(*(getattr(self, field.name)[at] for field in fields(self)))


_COLUMNS: dict[str, tuple[Any, Any]] = {
    "digests": (np.uint64, 0),
    "originals": (np.uint64, 0),
    "files": (np.uint64, 0),
    "labels": (np.int32, 0),
    "came_as": (np.uint64, 0),
    "updates": (np.int32, 0),
    "held_out": (bool, False),
    "shaped_features": (bool, False),
    "paths": (object, None),
}


@dataclass(frozen=True, eq=False)
class Page:
    """Rows that all have features, or that all lack them.

    A feature is its float16 mantissa times 2 to the power of its row's exponent, so that no
    backbone's scale is too large or too small. A row's views are its image and maybe the mirror
    image, and a row without features has no view.
    """

    rows: Rows
    mantissas: np.ndarray  # (rows, views, width)
    exponents: np.ndarray

    @classmethod
    def of(cls, rows: Rows, features: np.ndarray) -> "Page":
        if not np.isfinite(features).all():
            raise InputError(
                "The backbone gives features that are not finite. Check it and its input_range."
            )
        _, exponents = np.frexp(np.abs(features).max(axis=(1, 2), initial=0))
        mantissas = np.ldexp(features, -exponents[:, None, None]).astype(np.float16)
        return cls(rows, mantissas, exponents.astype(np.int16))

    @classmethod
    def without_features(cls, rows: Rows) -> "Page":
        return cls.of(rows, np.zeros((len(rows), 0, 0), np.float32))

    @property
    def has_features(self) -> bool:
        return self.mantissas.shape[1] > 0

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: np.ndarray | slice) -> "Page":
        return Page(self.rows[at], self.mantissas[at], self.exponents[at])

    def __add__(self, other: "Page") -> "Page":
        return Page(
            Rows.join([self.rows, other.rows]),
            np.concatenate([self.mantissas, other.mantissas]),
            np.concatenate([self.exponents, other.exponents]),
        )

    def fits_with(self, other: "Page") -> bool:
        return self.has_features == other.has_features and len(self) + len(other) <= ROWS_PER_PAGE


@dataclass(frozen=True)
class Features:
    """Those of some rows, still in float16. Indexing gives them in float32."""

    mantissas: np.ndarray
    exponents: np.ndarray

    def __getitem__(self, at: np.ndarray | slice) -> np.ndarray:
        scales = np.ldexp(np.float32(1), self.exponents[at])
        return self.mantissas[at].astype(np.float32) * scales[..., None, None]


class Catalogue:
    """It never changes. A row is named by its position, and a change gives a new catalogue."""

    def __init__(self, pages: Iterable[Page] = ()) -> None:
        self.pages: list[Page] = []
        for page in filter(len, pages):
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
        """The batches hold these rows' features in order, in the shape (rows, views, width)."""
        if batches is None:
            batches = [np.zeros((len(rows), 0, 0), np.float32)]

        def pages() -> Iterator[Page]:
            done = 0
            for batch in batches:
                for start in range(0, len(batch), ROWS_PER_PAGE):
                    part = batch[start : start + ROWS_PER_PAGE]
                    yield Page.of(rows[done : done + len(part)], part)
                    done += len(part)

        return cls(pages())

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "Catalogue") -> "Catalogue":
        return Catalogue([*self.pages, *other.pages])

    # Looking up

    @cached_property
    def by_digest(self) -> np.ndarray:
        """The positions in order of digest, which the order of arrival has no say in."""
        return np.argsort(self.rows.digests, kind="stable")

    @cached_property
    def by_class(self) -> np.ndarray:
        """The positions in order of label, and then of digest."""
        return self.by_digest[np.argsort(self.rows.labels[self.by_digest], kind="stable")]

    def find(self, digests: np.ndarray) -> np.ndarray:
        """Each digest's position, or -1. Format 2 may hold one twice, and then it is the later."""
        if not len(self):
            return np.full(len(digests), -1)
        after = np.searchsorted(self.rows.digests, digests, side="right", sorter=self.by_digest)
        found = self.by_digest[after - 1]
        return np.where(self.rows.digests[found] == digests, found, -1)

    @cached_property
    def _by_file(self) -> np.ndarray:
        return np.argsort(self.rows.files, kind="stable")

    def pixels_of_file(self, digest: int) -> KnownPixels | None:
        """If a row came from a file with these very bytes."""
        rows = self.rows
        place = np.searchsorted(rows.files, np.uint64(digest), sorter=self._by_file)
        if place == len(rows) or rows.files[self._by_file[place]] != digest:
            return None
        at = self._by_file[place]
        return KnownPixels(
            fitted=int(rows.digests[at]).to_bytes(8, "little"),
            original=int(rows.originals[at]).to_bytes(8, "little"),
        )

    def holding(self, digests: np.ndarray) -> np.ndarray:
        """The positions of all rows that have one of these digests."""
        return np.flatnonzero(np.isin(self.rows.digests, digests))

    def class_sizes(self, classes: int, among: np.ndarray | bool = True) -> np.ndarray:
        """How many learned rows each class has, of those that a mask marks."""
        return np.bincount(self.rows.labels[~self.rows.held_out & among], minlength=classes)

    def sample(self, ordered: np.ndarray, total: int, most_per_class: int) -> np.ndarray:
        """The first of these positions in each class: as many as `total` allows, or else one."""
        ranks = rank_among_equals(self.rows.labels[ordered])
        quota = np.searchsorted(np.cumsum(np.bincount(ranks)), total, side="right")
        return ordered[ranks < np.clip(quota, 1, most_per_class)]

    def features(self, at: np.ndarray) -> Features:
        """These rows must all have some."""
        shape = next((page.mantissas.shape[1:] for page in self.pages if page.has_features), (1, 0))
        found = Features(np.empty((len(at), *shape), np.float16), np.empty(len(at), np.int16))
        for number, which, within in self._by_page(at):
            found.mantissas[which] = self.pages[number].mantissas[within]
            found.exponents[which] = self.pages[number].exponents[within]
        return found

    def batches(self, marked: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """(features, labels) of the rows that a mask marks, class by class."""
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
        """A page's number, which of these positions lie on it, and where."""
        numbers = np.searchsorted(self._starts, at, side="right") - 1
        for number, which in rows_by_value(numbers).items():
            yield number, which, at[which] - self._starts[number]

    # Changing

    def only(self, marked: np.ndarray) -> "Catalogue":
        """The rows that a mask marks."""
        parts = np.split(marked, self._starts[1:])
        pairs = zip(self.pages, parts, strict=False)
        return Catalogue(page if part.all() else page[part] for page, part in pairs)

    def edited(self, at: np.ndarray, **columns: Any) -> "Catalogue":
        """These rows get new values: one for each of them, or one for all."""
        pages = list(self.pages)
        for number, which, within in self._by_page(at):
            rows = pages[number].rows
            for name, values in columns.items():
                column = getattr(rows, name).copy()
                column[within] = values[which] if np.ndim(values) else values
                rows = replace(rows, **{name: column})
            pages[number] = replace(pages[number], rows=rows)
        return Catalogue(pages)

    def without_learned_features(self) -> "Catalogue":
        """No row keeps its path, and only those that are held out keep their features."""
        bare = self.edited(np.flatnonzero(self.rows.paths.astype(bool)), paths=None)
        losing = bare.has_features & ~bare.rows.held_out
        return bare.only(~losing) + Catalogue.of(bare.rows[losing])
