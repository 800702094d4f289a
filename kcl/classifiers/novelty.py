"""How far an image lies from every known class, beside how far known images lie."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from kcl.classifiers.statistics import (
    FeatureBatches,
    Statistics,
    in_blocks,
    product,
    unit_length,
)
from kcl.classifiers.whitening import Groups, Whitening

Arrays = dict[str, np.ndarray]

_LARGER_ALLOWANCE = 1.5  # with more, a class of one photo takes in strangers


def remoteness(distances: np.ndarray) -> np.ndarray:
    """The least distance over the mean of all, which takes out how odd an image is in itself."""
    least = distances.min(axis=-1)
    return least / (distances.mean(axis=-1) + 1e-30) if distances.shape[-1] > 1 else least


@dataclass(frozen=True)
class Novelty:
    """Mahalanobis distances between unit-length features, under the classes' pooled covariance."""

    statistics: Statistics
    reference: np.ndarray  # the sorted remoteness of known images, each as if it were left out
    inherited: np.ndarray  # the same for the images whose features are not kept
    divides: bool = False  # as up to format 3, whose references hold for that allowance alone

    @classmethod
    def none(cls, classes: int, width: int) -> "Novelty":
        empty = np.zeros(0, np.float32)
        return cls(Statistics.none(classes, width), reference=empty, inherited=empty)

    @classmethod
    def restored(cls, arrays: Arrays) -> "Novelty | None":
        if "novelty/counts" not in arrays:
            return None
        means = arrays["novelty/means"]
        scatter = linalg.lapack.dtpttr(means.shape[1], arrays["novelty/scatter"], uplo="L")[0]
        return cls(
            Statistics(arrays["novelty/counts"], means, scatter),
            reference=arrays["novelty/reference"],
            inherited=arrays["novelty/inherited"],
            divides=bool(arrays.get("novelty/divides", True)),
        )

    def arrays(self) -> Arrays:
        return {
            "novelty/counts": self.statistics.counts,
            "novelty/means": self.statistics.means,
            "novelty/scatter": linalg.lapack.dtrttp(self.statistics.scatter, uplo="L")[0],
            "novelty/reference": self.reference,
            "novelty/inherited": self.inherited,
            "novelty/divides": np.array(self.divides),
        }

    @property
    def measurable(self) -> bool:
        """Single or identical images say nothing of a class's spread."""
        return bool(np.trace(self.statistics.scatter) > 1e-9)

    @property
    def ready(self) -> bool:
        return self.measurable and len(self.reference) > 0

    def adding(self, batches: FeatureBatches, sign: float = 1.0) -> "Novelty":
        """With these features or, under a sign of -1, without them."""
        total = self.statistics
        for features, labels in in_blocks(batches, len(total.scatter)):
            part = Statistics.of(unit_length(features), labels, len(total.counts))
            total = total + part if sign > 0 else total - part
        return self._with(total)

    def relabelled(self, ids: np.ndarray, classes: int) -> "Novelty":
        return self._with(self.statistics.relabelled(ids, classes))

    def __add__(self, other: "Novelty") -> "Novelty":
        """With the longer of their inherited references."""
        total = self.statistics + other.statistics
        return max(self._with(total), other._with(total), key=lambda each: len(each.inherited))

    def without_classes(self, labels: np.ndarray) -> "Novelty":
        counts = self.statistics.counts.copy()
        means = self.statistics.means.copy()
        counts[labels] = means[labels] = 0
        return self._with(replace(self.statistics, counts=counts, means=means))

    def _with(self, statistics: Statistics) -> "Novelty":
        """With one class, remoteness has another scale than with several."""
        then, now = (np.count_nonzero(each.counts) > 1 for each in (self.statistics, statistics))
        inherited = self.inherited if then == now else self.inherited[:0]
        divides = self.divides and len(inherited) > 0
        return Novelty(statistics, reference=inherited, inherited=inherited, divides=divides)

    def distances(self, features: np.ndarray) -> np.ndarray:
        whitening, centres = self.whitened
        whitened = unit_length(features) @ whitening
        squared = np.square(whitened).sum(axis=1, keepdims=True) - 2 * whitened @ centres.T
        return self._allowing(squared + np.square(centres).sum(axis=1), self._metric.counts)

    def shares(self, features: np.ndarray) -> np.ndarray:
        """For each image, the share of known images that look more familiar."""
        nearer = np.searchsorted(self.reference, remoteness(self.distances(features)))
        return (nearer / len(self.reference)).astype(np.float32)

    def left_out(self, groups: Groups) -> np.ndarray:
        """Returns each image's distances without its group, whose rows have unit length."""
        p = self._metric.without(groups)
        squared = p.xx - 2 * p.xm + p.mm + p.is_own * (p.ss + 2 * p.sm - 2 * p.xs)
        return self._allowing(squared, p.counts)

    def _allowing(self, squared: np.ndarray, counts: np.ndarray) -> np.ndarray:
        factors, offsets = self.allowances(counts)
        return np.maximum(squared * factors - offsets, 0)

    def allowances(self, counts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Returns a factor on each class's distance, and what is then taken off it.

        The mean of n images is noisy, which adds 1/n of a usual distance to every image's. A
        small class may also vary in directions that the scatter has not seen, which adds more.
        """
        shares = (1 / (self._metric.counts if counts is None else counts)).astype(np.float32)
        if self.divides:
            return 1 / (1 + shares), np.zeros_like(shares)
        most_are_unseen = 2 * self._directions_seen < len(self.statistics.scatter)
        allowance = _LARGER_ALLOWANCE if most_are_unseen else 1.0
        return np.ones_like(shares), allowance * shares * self._usual_distance

    @property
    def _freedom(self) -> float:
        counts = self.statistics.counts
        return float(max(counts.sum() - np.count_nonzero(counts), 1))

    @property
    def _penalty(self) -> float:
        scatter = self.statistics.scatter
        return float(np.trace(scatter) / max(len(scatter), self._freedom))

    @cached_property
    def _directions_seen(self) -> float:
        """The scatter's effective rank under the penalty."""
        whitening, _ = self.whitened
        return float(len(whitening) - self._penalty * np.square(whitening, dtype=np.float64).sum())

    @property
    def _usual_distance(self) -> float:
        """That of a new image from its class's true mean, by the rows' mean leverage."""
        return self._directions_seen / max(self._freedom - self._directions_seen, 1e-6)

    @cached_property
    def _metric(self) -> Whitening:
        known = self.statistics.present()
        return Whitening.of(known.counts, known.means, known.scatter.copy("F"), self._penalty)

    @cached_property
    def whitened(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitening as a matrix, and the classes' means under it."""
        whitening = linalg.lapack.dtrtri(self._metric.factor, lower=True)[0].T
        means = product(self.statistics.present().means, whitening)
        return whitening.astype(np.float32), means.astype(np.float32)
