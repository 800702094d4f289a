"""Counts, means and pooled scatter of features, which can be added, merged and subtracted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas

from kcl.pipelines.sources import rows_by_value

FeatureBatches = Iterable[tuple[np.ndarray, np.ndarray]]  # (features, labels)

_VALUES_PER_BLOCK = 2**23  # a block of a thousand rows or more keeps the product efficient
_ROUNDING = 1e-5  # of a sum of float32 features, which differ a little from batch to batch


def unit_length(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=-1, keepdims=True), 1e-12)


def product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix` in SciPy's BLAS. NumPy has another, whose waiting threads slow it down."""
    multiply = blas.get_blas_funcs("gemm", (rows, matrix))
    flat = rows.reshape(-1, rows.shape[-1])
    return multiply(1, matrix.T, flat.T).T.reshape(*rows.shape[:-1], matrix.shape[1])


@dataclass(frozen=True)
class ClassSums:
    """For each label, the number of its rows and their sum, in float64."""

    counts: np.ndarray
    sums: np.ndarray

    @classmethod
    def none(cls, labels: int, width: int) -> "ClassSums":
        return cls(np.zeros(labels), np.zeros((labels, width)))

    @classmethod
    def of_means(cls, means: np.ndarray, counts: np.ndarray) -> "ClassSums":
        counts = counts.astype(np.float64)
        return cls(counts, means * counts[:, None])

    @property
    def means(self) -> np.ndarray:
        """Zero for a label without rows."""
        return self.sums / np.maximum(self.counts, 1)[:, None]

    def add(self, rows: np.ndarray, labels: np.ndarray, sign: int = 1) -> None:
        for label, of_label in rows_by_value(labels).items():
            self.counts[label] += sign * len(of_label)
            self.sums[label] += sign * rows[of_label].sum(axis=0, dtype=np.float64)

    def __add__(self, other: "ClassSums") -> "ClassSums":
        return ClassSums(self.counts + other.counts, self.sums + other.sums)


def without_residue(scatter: np.ndarray, before: np.ndarray) -> np.ndarray:
    """After a subtraction, a feature that no longer varies has no scatter at all."""
    varies = np.diag(scatter) > _ROUNDING * np.diag(before)
    return np.asfortranarray(scatter * varies * varies[:, None])


@dataclass(frozen=True)
class Statistics:
    """In float64. Any order and any split of the same rows give the same, up to rounding."""

    counts: np.ndarray
    means: np.ndarray
    scatter: np.ndarray  # about each row's class mean; its lower triangle alone is filled

    @classmethod
    def none(cls, classes: int, width: int) -> "Statistics":
        return cls(
            np.zeros(classes), np.zeros((classes, width)), np.zeros((width, width), order="F")
        )

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, classes: int) -> "Statistics":
        sums = ClassSums.none(classes, rows.shape[1])
        sums.add(rows, labels)
        means = sums.means
        centred = rows - means[labels]
        return cls(sums.counts, means, blas.dsyrk(1.0, centred.T, lower=True))

    def __add__(self, other: "Statistics") -> "Statistics":
        return self._joined(other, 1.0)

    def __sub__(self, other: "Statistics") -> "Statistics":
        if (other.counts > self.counts).any():
            raise ValueError("More images of a class cannot be taken out than were put in.")
        rest = self._joined(other, -1.0)
        return replace(rest, scatter=without_residue(rest.scatter, self.scatter))

    def _joined(self, other: "Statistics", sign: float) -> "Statistics":
        """Chan's rule. With negative counts it takes a sample out again."""
        counts = self.counts + sign * other.counts
        shifts = other.means - self.means
        shares = sign * other.counts / np.maximum(counts, 1) * (counts > 0)
        between = shifts * np.sqrt(np.abs(shares) * self.counts)[:, None]
        scatter = self.scatter + other.scatter if sign > 0 else self.scatter - other.scatter
        return Statistics(
            counts,
            (self.means + shares[:, None] * shifts) * (counts > 0)[:, None],
            blas.dsyrk(sign, between.T, 1.0, scatter, lower=True, overwrite_c=True),
        )

    def relabelled(self, ids: np.ndarray, classes: int) -> "Statistics":
        """Class c becomes `ids[c]`. Those that get one id become one class."""
        if not self.counts.any():
            return replace(self.none(classes, len(self.scatter)), scatter=self.scatter)
        known = self.present()
        ids = ids[self.counts > 0]
        counts = np.bincount(ids, weights=known.counts, minlength=classes)
        means = np.zeros((classes, len(self.scatter)))
        np.add.at(means, ids, known.means * (known.counts / counts[ids])[:, None])
        between = (known.means - means[ids]) * np.sqrt(known.counts)[:, None]
        return Statistics(counts, means, blas.dsyrk(1.0, between.T, 1.0, self.scatter, lower=True))

    def present(self) -> "Statistics":
        """Without the classes that have no rows."""
        return Statistics(self.counts[self.counts > 0], self.means[self.counts > 0], self.scatter)


def leaving_out(
    rows: np.ndarray, weights: np.ndarray, means: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Works out what each group of rows takes from its class, which has this mean and count.

    `rows` has the shape (groups, rows of a group, width), and each stands for `weights` images.
    Returns V, such that the scatter loses V'V, and the mean that is left.
    """
    offsets = rows - means[:, None]
    total = np.einsum("gk,gkd->gd", weights, offsets)
    leaving = weights.sum(axis=1, keepdims=True)
    remaining = counts[:, None] - leaving
    stretch = (np.sqrt(counts[:, None] / remaining) - 1) / leaving  # as the mean moves away
    lost = np.sqrt(weights)[..., None] * (offsets + (stretch * total)[:, None])
    return lost, means - total / remaining


def in_blocks(batches: FeatureBatches, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same rows in larger batches, for a map that makes `width` numbers of each."""
    waiting: list[tuple[np.ndarray, np.ndarray]] = []

    def joined() -> tuple[np.ndarray, np.ndarray]:
        features, labels = map(np.concatenate, zip(*waiting, strict=True))
        waiting.clear()
        return features, labels

    for batch in batches:
        waiting.append(batch)
        if sum(len(labels) for _, labels in waiting) * width >= _VALUES_PER_BLOCK:
            yield joined()
    if waiting:
        yield joined()
