"""How far an image lies from every known class, beside how far known images lie."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from kcl.classifiers.statistics import (
    FeatureBatches,
    Statistics,
    in_blocks,
    leaving_out,
    unit_length,
)

Arrays = dict[str, np.ndarray]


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
        )

    def arrays(self) -> Arrays:
        return {
            "novelty/counts": self.statistics.counts,
            "novelty/means": self.statistics.means,
            "novelty/scatter": linalg.lapack.dtrttp(self.statistics.scatter, uplo="L")[0],
            "novelty/reference": self.reference,
            "novelty/inherited": self.inherited,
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
        return Novelty(statistics, reference=inherited, inherited=inherited)

    def distances(self, features: np.ndarray) -> np.ndarray:
        whitening, _ = self.whitened
        return self._squared_distances(unit_length(features) @ whitening) / self.allowances

    def shares(self, features: np.ndarray) -> np.ndarray:
        """For each image, the share of known images that look more familiar."""
        nearer = np.searchsorted(self.reference, remoteness(self.distances(features)))
        return (nearer / len(self.reference)).astype(np.float32)

    def left_out(self, queries: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Distances to each class, by Woodbury's identity.

        Group g's queries are measured without its rows, which are of the class `labels[g]`.
        """
        whitening, centres = self.whitened
        counts = self.statistics.counts[labels]
        columns = np.cumsum(self.statistics.counts > 0)[labels] - 1
        queries = np.tensordot(unit_length(queries), whitening, 1)
        rows = np.tensordot(unit_length(rows), whitening, 1)
        lost, centres_left = leaving_out(rows, centres[columns], counts)

        # Without the rows, the metric is I + W'W in place of I.
        values, vectors = np.linalg.eigh(lost @ lost.mT)
        widened = (vectors.mT @ lost) / np.sqrt(np.maximum(1 - values, 1e-6))[..., None]
        widened = widened.astype(np.float32)
        of_queries = queries @ widened.mT
        of_centres = np.tensordot(widened, centres.T, 1)
        distances = self._squared_distances(queries)
        distances += np.square(of_queries).sum(axis=2, keepdims=True)
        distances += np.einsum("gkc,gkc->gc", of_centres, of_centres)[:, None]
        distances -= np.einsum("gqk,gkc->gqc", 2 * of_queries, of_centres)
        distances /= self.allowances

        offsets = queries - centres_left[:, None]
        own = np.square(offsets).sum(axis=2) + np.square(offsets @ widened.mT).sum(axis=2)
        own /= 1 + 1 / (counts - rows.shape[1])[:, None]
        distances[np.arange(len(labels)), :, columns] = own
        return np.maximum(distances, 0)

    def _squared_distances(self, whitened: np.ndarray) -> np.ndarray:
        _, centres = self.whitened
        distances = np.tensordot(-2 * whitened, centres.T, 1)
        distances += self._squared_lengths
        distances += np.square(whitened).sum(axis=-1, keepdims=True)
        return np.maximum(distances, 0, out=distances)

    @cached_property
    def _squared_lengths(self) -> np.ndarray:
        return np.square(self.whitened[1]).sum(axis=1)

    @cached_property
    def allowances(self) -> np.ndarray:
        """The mean of few images is noisy, and lies so much further from a new one."""
        counts = self.statistics.counts
        return (1 + 1 / counts[counts > 0]).astype(np.float32)

    @cached_property
    def whitened(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitening under a scatter that is shrunk while images are few, and the means."""
        known = self.statistics.present()
        width = len(known.scatter)
        freedom = max(known.counts.sum() - len(known.counts), 1)
        shrunk = known.scatter.copy(order="F")
        shrunk[np.diag_indices(width)] += np.trace(shrunk) / max(width, freedom)
        factor = linalg.cholesky(shrunk, lower=True, overwrite_a=True, check_finite=False)
        whitening = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
        return whitening.astype(np.float32), (known.means @ whitening).astype(np.float32)
