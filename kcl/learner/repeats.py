"""Knowing an image again, by its pixels and its label together."""

from dataclasses import dataclass, fields

import numpy as np

from kcl.methods.variables import Arrays
from kcl.pipelines.sources import Source, rank_among_equals
from kcl.pipelines.streams.digests import with_digests


def digests_of(source: Source) -> np.ndarray:
    """Eight bytes for each image, of its pixels as the backbone gets them."""
    digests = with_digests(source).digests
    assert digests is not None
    return np.frombuffer(digests.tobytes(), "<u8")[::2].copy()


def among(
    digests: np.ndarray, labels: np.ndarray, held: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Which of these pairs are held. A second copy is so only if two are held."""

    def joined(digests: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return digests + labels.astype(np.uint64)

    keys, stored = joined(digests, labels), np.sort(joined(*held))
    copies = np.searchsorted(stored, keys, "right") - np.searchsorted(stored, keys)
    return rank_among_equals(keys) < copies


@dataclass(frozen=True)
class SeenImages:
    """A row for each image that a learner has trained on, or has held out to score itself."""

    digests: np.ndarray
    labels: np.ndarray
    learned: np.ndarray
    formative: np.ndarray  # it came with an update that trained or fitted the encoder

    @classmethod
    def of(
        cls, digests: np.ndarray, labels: np.ndarray, learned: bool, formative: bool = False
    ) -> "SeenImages":
        flags = np.full(len(labels), learned), np.full(len(labels), formative)
        return cls(digests, labels.astype(np.int32), *flags)

    @classmethod
    def none(cls) -> "SeenImages":
        return cls.of(np.zeros(0, np.uint64), np.zeros(0), True)

    @classmethod
    def restored(cls, arrays: Arrays) -> "SeenImages":
        if "images/digests" not in arrays:
            return cls.none()
        return cls(*(arrays[f"images/{field.name}"] for field in fields(cls)))

    def arrays(self) -> Arrays:
        return {f"images/{name}": column for name, column in vars(self).items()}

    def take(self, rows: np.ndarray) -> "SeenImages":
        return SeenImages(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "SeenImages") -> "SeenImages":
        return SeenImages(*map(np.append, vars(self).values(), vars(other).values()))

    def holds(self, digests: np.ndarray, labels: np.ndarray, learned: bool) -> np.ndarray:
        part = self.take(self.learned == learned)
        return among(digests, labels, (part.digests, part.labels))

    def rows_of(self, images: "SeenImages") -> np.ndarray:
        """A mask of one row for each of these."""
        rows = np.zeros(len(self.labels), bool)
        for learned in (True, False):
            ours = self.learned == learned
            rows[ours] = images.holds(self.digests[ours], self.labels[ours], learned)
        return rows

    def labels_of(self, digests: np.ndarray) -> np.ndarray:
        """A label under which each was learned, or -1."""
        part = self.take(self.learned & np.isin(self.digests, digests))
        found = dict(zip(part.digests.tolist(), part.labels.tolist(), strict=True))
        return np.array([found.get(digest, -1) for digest in digests.tolist()], int)
