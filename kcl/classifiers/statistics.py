"""Counts, means and pooled scatter of features, which can be added, merged and subtracted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from keras import ops
from scipy.linalg import blas, lapack

from kcl.classifiers.class_sums import ClassSums
from kcl.classifiers.classifier import FeatureBatches
from kcl.nn.losses import Tensor
from kcl.nn.per_class import PerClass

_VALUES_PER_BLOCK = 2**23  # a block of a thousand rows or more keeps the product efficient
_ROUNDING = 1e-5  # of a sum of float32 features, which differ a little from batch to batch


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
    rows: np.ndarray, means: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What each group of rows takes from its class, which has this mean and count.

    `rows` has the shape (groups, rows of a group, width). Returns V, such that the scatter loses
    V'V, and the mean that is left.
    """
    offsets = rows - means[:, None]
    total = offsets.sum(axis=1)
    remaining = (counts - rows.shape[1])[:, None]
    stretch = (np.sqrt(counts[:, None] / remaining) - 1) / rows.shape[1]  # as the mean moves away
    lost = offsets + (stretch * total)[:, None]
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


class KeptStatistics(PerClass):
    """`Statistics` of some map of the features, as a layer's state. The scatter is packed."""

    stored_name = "statistics"
    exact = ("counts", "means")

    def __init__(self, capacity: int, width: int, mapping: Callable[[Tensor], Tensor]) -> None:
        super().__init__(capacity, width)
        self._mapping = mapping
        size = width * (width + 1) // 2
        self.scatter = self.add_weight((size,), "zeros", "float64", trainable=False, name="scatter")

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"counts": np.zeros(self.rows), "means": np.zeros((self.rows, self.width))}

    def read(self) -> Statistics:
        scatter, _ = lapack.dtpttr(self.width, self.scatter.numpy(), uplo="L")
        return Statistics(self.counts.numpy(), self.means.numpy(), scatter)

    def write(self, statistics: Statistics) -> None:
        self.counts.assign(statistics.counts)
        self.means.assign(statistics.means)
        self.scatter.assign(lapack.dtrttp(statistics.scatter, uplo="L")[0])

    def of(self, features: np.ndarray, labels: np.ndarray) -> Statistics:
        rows = np.asarray(self._mapping(ops.convert_to_tensor(features)))
        return Statistics.of(rows, labels, self.rows)

    def reset(self, classes: np.ndarray) -> None:
        """A class's share of the pooled scatter stays, since the others' cannot be told from it."""
        super().reset(classes)
        if not self.counts.numpy().any():
            self.scatter.assign(np.zeros(self.scatter.shape))


def add_to(kept: Sequence[KeptStatistics], batches: FeatureBatches, sign: float = 1.0) -> None:
    """One pass over the features serves all of their maps."""
    totals = [each.read() for each in kept]
    for block in in_blocks(batches, max(each.width for each in kept)):
        for index, each in enumerate(kept):
            part = each.of(*block)
            totals[index] = totals[index] + part if sign > 0 else totals[index] - part
    for each, total in zip(kept, totals, strict=True):
        each.write(total)
