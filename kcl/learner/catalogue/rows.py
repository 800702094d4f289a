"""The rows of a catalogue, in pages."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from kcl.errors import InputError

# A change copies the pages that it touches, and a save writes those. The others are shared.
ROWS_PER_PAGE = 1024


def page_sized(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + ROWS_PER_PAGE] for start in range(0, len(rows), ROWS_PER_PAGE)]


SET_ASIDE = -1  # the label of a photo that is removed, in conflict, or held out for no class


def objects(values: Sequence[Any]) -> np.ndarray:
    """Makes a column of Python objects, which may be tuples."""
    return np.fromiter(values, object, len(values))


@dataclass(frozen=True, eq=False)
class Rows:
    """All that is known of some photos but their features. A digest of 0 is not known."""

    digests: np.ndarray  # its id: `pixels` when it first came, or `fitted` up to format 3
    pixels: np.ndarray  # the digest of all of its upright pixels, in colour
    fitted: np.ndarray  # of the pixels as the backbone gets them
    originals: np.ndarray  # of the pixels as they were given, by which feature caches know them
    files: np.ndarray  # of its file's bytes
    labels: np.ndarray  # as they follow from the records
    records: np.ndarray  # what has been said about each
    groups: np.ndarray  # the name of what it comes from, such as a video, or None
    updates: np.ndarray  # the number of the update that brought each, or 0 if that is not known
    held_out: np.ndarray
    shaped_features: np.ndarray  # its update trained the backbone or gave the patch filters

    @property
    def learned(self) -> np.ndarray:
        return ~self.held_out & (self.labels != SET_ASIDE)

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
    "pixels": (np.uint64, 0),
    "fitted": (np.uint64, 0),
    "originals": (np.uint64, 0),
    "files": (np.uint64, 0),
    "labels": (np.int32, 0),
    "records": (object, None),
    "groups": (object, None),
    "updates": (np.int32, 0),
    "held_out": (bool, False),
    "shaped_features": (bool, False),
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
        is_alike = (self.has_features, self.is_aside) == (other.has_features, other.is_aside)
        return is_alike and len(self) + len(other) <= ROWS_PER_PAGE

    @property
    def is_aside(self) -> bool:
        return bool(self.rows.labels[0] == SET_ASIDE)

    def by_use(self) -> list["Page"]:
        """Splits it, if only some of its rows are set aside."""
        aside = self.rows.labels == SET_ASIDE
        return [self] if aside.all() or not aside.any() else [self[~aside], self[aside]]


@dataclass(frozen=True)
class Features:
    """The features of some rows, still in float16. Indexing gives them in float32."""

    mantissas: np.ndarray
    exponents: np.ndarray

    def __getitem__(self, at: np.ndarray | slice) -> np.ndarray:
        scales = np.ldexp(np.float32(1), self.exponents[at])
        return self.mantissas[at].astype(np.float32) * scales[..., None, None]


@dataclass(frozen=True)
class Images:
    """Labelled images to score."""

    features: np.ndarray
    labels: np.ndarray
    digests: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, at: np.ndarray) -> "Images":
        return Images(self.features[at], self.labels[at], self.digests[at])

    def __add__(self, other: "Images") -> "Images":
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return Images(*map(np.concatenate, columns))
