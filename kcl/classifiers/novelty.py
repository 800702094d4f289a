"""How far an image lies from every known class, beside how far known images lie."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from keras import ops
from scipy import linalg

from kcl.backend import graph
from kcl.classifiers.class_means import unit_length
from kcl.classifiers.classifier import FeatureBatches
from kcl.classifiers.statistics import Statistics, in_blocks
from kcl.nn.losses import Tensor, squared_distances, unit_rows

Arrays = dict[str, np.ndarray]

UNKNOWN_ABOVE = 0.95
ENOUGH_FOR_REFERENCE = 20  # with fewer, no known image would lie above that share


@dataclass(frozen=True)
class Novelty:
    """Mahalanobis distances between unit-length features, under the classes' pooled covariance."""

    statistics: Statistics
    reference: np.ndarray  # the sorted remoteness of known images that the statistics lack

    @classmethod
    def none(cls, width: int) -> "Novelty":
        return cls(Statistics.none(0, width), np.zeros(0, np.float32))

    @classmethod
    def restored(cls, arrays: Arrays) -> "Novelty | None":
        if "novelty/counts" not in arrays:
            return None
        counts, means = arrays["novelty/counts"], arrays["novelty/means"]
        scatter = linalg.lapack.dtpttr(means.shape[1], arrays["novelty/scatter"], uplo="L")[0]
        return cls(Statistics(counts, means, scatter), arrays["novelty/reference"])

    def arrays(self) -> Arrays:
        return {
            "novelty/counts": self.statistics.counts,
            "novelty/means": self.statistics.means,
            "novelty/scatter": linalg.lapack.dtrttp(self.statistics.scatter, uplo="L")[0],
            "novelty/reference": self.reference,
        }

    @property
    def measurable(self) -> bool:
        """Single or identical images say nothing of a class's spread."""
        return bool(np.trace(self.statistics.scatter) > 1e-9)

    @property
    def ready(self) -> bool:
        return self.measurable and len(self.reference) > 0

    def including(self, batches: FeatureBatches, classes: int) -> "Novelty":
        ids = np.arange(len(self.statistics.counts))
        total = self.statistics.relabelled(ids, classes)
        for features, labels in in_blocks(batches, len(total.scatter)):
            total += Statistics.of(unit_length(features), labels, classes)
        return self._with(total)

    def excluding(self, batches: FeatureBatches) -> "Novelty":
        classes, width = self.statistics.means.shape
        part = self.none(width).including(batches, classes)
        return self._with(self.statistics - part.statistics)

    def relabelled(self, ids: np.ndarray, classes: int) -> "Novelty":
        return self._with(self.statistics.relabelled(ids, classes))

    def __add__(self, other: "Novelty") -> "Novelty":
        """With the longer of their references."""
        total = self.statistics + other.statistics
        return max(self._with(total), other._with(total), key=lambda each: len(each.reference))

    def without(self, label: int) -> "Novelty":
        counts, means = self.statistics.counts.copy(), self.statistics.means.copy()
        counts[label] = means[label] = 0
        return self._with(replace(self.statistics, counts=counts, means=means))

    def _with(self, statistics: Statistics) -> "Novelty":
        """With one class, remoteness has another scale than with several."""
        then, now = (np.count_nonzero(each.counts) > 1 for each in (self.statistics, statistics))
        return Novelty(statistics, self.reference if then == now else self.reference[:0])

    def referred_to(self, held_out: np.ndarray, learned: FeatureBatches) -> "Novelty":
        """By held-out features. Too few are joined by `learned` ones, and then by the old ones."""
        if not self.measurable:
            return self
        values = [self.remoteness(held_out).numpy() if len(held_out) else np.zeros(0)]
        if len(held_out) < ENOUGH_FOR_REFERENCE:
            several = self.statistics.counts > 1
            kept = ((rows[several[ids]], ids[several[ids]]) for rows, ids in learned)
            values += [self._least(self.left_out(*part)).numpy() for part in kept if len(part[1])]
        if sum(map(len, values)) < ENOUGH_FOR_REFERENCE:
            values.append(self.reference)
        ordered = np.sort(np.concatenate(values)).astype(np.float32)
        referred = replace(self, reference=ordered[:: 1 + len(ordered) // 2000])
        vars(referred)["_whitened"] = self._whitened
        return referred

    def __call__(self, features: Tensor) -> Tensor:
        """The share of known images that look more familiar."""
        nearer = ops.cast(self.remoteness(features)[:, None] > self.reference, "float32")
        return ops.mean(nearer, axis=1)

    @cached_property
    def traced(self) -> Callable[[np.ndarray], Tensor]:
        """The same as one graph, which shares its large matrix instead of holding a copy."""
        twin = replace(self)
        vars(twin)["_whitened"] = tuple(map(ops.convert_to_tensor, self._whitened))
        function = graph.traced(twin.__call__, graph.Spec([None, len(self.statistics.scatter)]))
        return lambda features: function(ops.convert_to_tensor(features))

    def remoteness(self, features: Tensor) -> Tensor:
        whitening, centres = self._whitened
        whitened = ops.matmul(unit_rows(ops.convert_to_tensor(features)), whitening)
        return self._least(squared_distances(whitened, centres) / self._allowances())

    def _least(self, distances: Tensor) -> Tensor:
        """Over the mean of all, which takes out how unusual an image is in itself."""
        least = ops.min(distances, axis=1)
        return least / (ops.mean(distances, axis=1) + 1e-30) if distances.shape[1] > 1 else least

    def _allowances(self) -> np.ndarray:
        """The mean of few images is noisy, and lies so much further from a new one."""
        return (1 + 1 / self.statistics.present().counts).astype(np.float32)

    def left_out(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Learned images' distances to each class, as if they were new, by Sherman and Morrison."""
        counts, (whitening, centres) = self.statistics.counts, self._whitened
        rows, columns = np.arange(len(labels)), np.cumsum(counts > 0)[labels] - 1
        whitened, gain = unit_length(features) @ whitening, counts[labels] / (counts[labels] - 1)
        offsets = whitened - centres[columns]
        leverage = gain * (offsets**2).sum(axis=1)
        rest = np.maximum(1 - leverage, 1e-6)
        along = (offsets * whitened).sum(axis=1)[:, None] - offsets @ centres.T
        distances = squared_distances(whitened, centres).numpy() + (gain / rest)[:, None] * along**2
        distances /= self._allowances()
        distances[rows, columns] = leverage / rest
        return distances

    @cached_property
    def _whitened(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitening under a scatter that is shrunk while images are few, and the means."""
        known, width = self.statistics.present(), len(self.statistics.scatter)
        freedom = max(known.counts.sum() - len(known.counts), 1)
        shrunk = known.scatter.copy(order="F")
        shrunk[np.diag_indices(width)] += np.trace(shrunk) / max(width, freedom)
        factor = linalg.cholesky(shrunk, lower=True, overwrite_a=True, check_finite=False)
        whitening = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
        return whitening.astype(np.float32), (known.means @ whitening).astype(np.float32)
