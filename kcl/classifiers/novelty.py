"""How far an image lies from every known class, beside how far known images lie."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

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


class Allowances(NamedTuple):
    """What makes distances to large and small classes comparable. Each class has a column."""

    factors: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray  # in the mean distance; they add up to one

    def remoteness(self, squared: np.ndarray) -> np.ndarray:
        """Returns the least distance over the mean, which takes out how odd an image is as such."""
        distances = np.maximum(squared * self.factors - self.offsets, 0)
        least = distances.min(axis=-1)
        if distances.shape[-1] == 1:
            return least
        return least / ((distances * self.weights).sum(axis=-1) + 1e-30)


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

    def remoteness(self, features: np.ndarray) -> np.ndarray:
        whitening, centres = self.whitened
        whitened = unit_length(features) @ whitening
        squared = np.square(whitened).sum(axis=1, keepdims=True) - 2 * whitened @ centres.T
        return self.allowances.remoteness(squared + np.square(centres).sum(axis=1))

    def shares(self, features: np.ndarray) -> np.ndarray:
        """For each image, the share of known images that look more familiar."""
        nearer = np.searchsorted(self.reference, self.remoteness(features))
        return (nearer / len(self.reference)).astype(np.float32)

    def left_out(self, groups: Groups) -> np.ndarray:
        """Returns each image's remoteness without its group, whose rows have unit length."""
        p = self._metric.without(groups)
        squared = p.xx - 2 * p.xm + p.mm + p.is_own * (p.ss + 2 * p.sm - 2 * p.xs)
        _, squared_lengths = p.from_the_new_centre()
        return self._allowances(p.counts, squared_lengths).remoteness(squared)

    @cached_property
    def allowances(self) -> Allowances:
        metric = self._metric
        exact = self._allowances(metric.counts, np.square(metric.means).sum(axis=1))
        return Allowances(*(each.astype(np.float32) for each in exact))

    def _allowances(self, counts: np.ndarray, squared_lengths: np.ndarray) -> Allowances:
        """Takes the classes' sizes, and their means' squared distances from the centre."""
        shares = (1 / counts).astype(np.float32)
        ones = np.ones_like(shares)
        if self.divides:
            return Allowances(1 / (1 + shares), 0 * ones, weights=ones / shares.shape[-1])
        weights = counts / counts.sum(axis=-1, keepdims=True)
        # The mean of few images is noisy, which adds to every image's distance from it.
        noise = shares * self._usual_distance
        # One that lies unusually far out may owe that to a single odd image.
        lengths = squared_lengths - noise
        excess = np.maximum(lengths - (weights * lengths).sum(axis=-1, keepdims=True), 0)
        return Allowances(ones, offsets=noise + shares * excess, weights=weights)

    @property
    def _freedom(self) -> float:
        counts = self.statistics.counts
        return float(max(counts.sum() - np.count_nonzero(counts), 1))

    @property
    def _penalty(self) -> float:
        scatter = self.statistics.scatter
        return float(np.trace(scatter) / max(len(scatter), self._freedom))

    @cached_property
    def _usual_distance(self) -> float:
        """That of a new image from its class's true mean, by the rows' mean leverage."""
        whitening, _ = self.whitened
        effective_rank = len(whitening) - self._penalty * np.square(whitening, dtype=float).sum()
        return float(effective_rank / max(self._freedom - effective_rank, 1e-6))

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
