"""FeCAM's classifier: Mahalanobis distances to class means, under shrunk covariances."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
from keras import ops

from kcl.classifiers.classifier import NO_IMAGES, Summed
from kcl.classifiers.numpy_heads import MAHALANOBIS_SCALE
from kcl.classifiers.statistics import FeatureBatches, without_residue
from kcl.nn.losses import Tensor, squared_distances, unit_rows
from kcl.nn.portable import einsum_dense


def whitening(covariance: np.ndarray, shrinkage: float) -> np.ndarray:
    """W such that W W' inverts the correlation matrix of the twice shrunk covariance."""
    identity = np.eye(len(covariance))
    if np.trace(covariance) < 1e-12:  # single or identical images say nothing of the spread
        return identity
    for _ in range(2):
        off_diagonal = covariance[(identity == 0) & (covariance != 0)]
        # A negative mean, which features of both signs can have, could make the result indefinite.
        common = max(off_diagonal.mean(), 0.0) if off_diagonal.size else 0.0
        target = np.diag(covariance).mean() * identity + common * (1 - identity)
        covariance = covariance + shrinkage * target
    deviations = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    return vectors * np.where(values > 1e-9, np.maximum(values, 1e-9) ** -0.5, 0.0)


class _Sample(NamedTuple):
    """Some images of one class. To take them out, the size and the scatter are negative."""

    label: int
    size: float
    mean: np.ndarray
    transformed_mean: np.ndarray
    scatter: np.ndarray | float


class Covariances(Summed):
    """Keeps sums, so classes taught one by one end as if they had been taught together."""

    stored_name = "predictor"

    def __init__(
        self,
        capacity: int,
        width: int,
        *,
        shared: bool = False,
        power: float = 1.0,
        shrinkage: float = 1.0,
    ) -> None:
        self.shared = shared
        self.power = power
        self.shrinkage = shrinkage
        super().__init__(capacity, width)
        self.shrunk_by = self.constant("shrunk_by", np.zeros(()))
        if shared:
            self.scatters = self.constant("scatters", np.zeros((1, width, width)))
            self.whitenings = self.constant("whitenings", np.zeros((1, width, width)))

    def initial_values(self) -> dict[str, np.ndarray]:
        values = {"sizes": np.zeros(self.rows, np.float32)}
        for name in ("means", "transformed_means", "centres"):
            values[name] = np.zeros((self.rows, self.width), np.float32)
        if not self.shared:
            for name in ("scatters", "whitenings"):
                values[name] = np.zeros((self.rows, self.width, self.width), np.float32)
        return values

    def transform(self, features: Tensor) -> Tensor:
        """Tukey's transform, extended to negative features by keeping their sign."""
        return ops.sign(features) * ops.power(ops.abs(features), self.power)

    def directions(self, features: Tensor) -> Tensor:
        return unit_rows(self.transform(features))

    def call(self, features: Tensor) -> Tensor:
        """Squared distances to every class."""
        directions = self.directions(features)
        if self.shared:
            whitened = einsum_dense("nd,de->ne", directions, self.whitenings[0])
            return squared_distances(whitened, self.centres)
        offsets = einsum_dense("nd,cde->nce", directions, self.whitenings, -self.centres)
        return ops.sum(ops.square(offsets), axis=-1)

    def class_logits(self, features: Tensor) -> Tensor:
        return -MAHALANOBIS_SCALE * self(features) + ops.where(self.sizes > 0, 0.0, NO_IMAGES)

    def class_sizes(self) -> np.ndarray:
        return self.sizes.numpy()

    def reset(self, classes: np.ndarray) -> None:
        super().reset(classes)
        if not self.class_sizes().any():  # a shared one belongs to no class's rows
            self.scatters.assign(np.zeros(self.scatters.shape))

    def add(self, batches: FeatureBatches, sign: float = 1.0) -> None:
        self._join(sample for batch in batches for sample in self._samples(*batch, sign))

    def _samples(self, features: np.ndarray, labels: np.ndarray, sign: float) -> Iterator[_Sample]:
        transformed = self.transform(features).numpy().astype(np.float64)
        for label in np.unique(labels):
            rows = transformed[labels == label]
            transformed_mean = rows.mean(axis=0)
            centred = rows - transformed_mean
            yield _Sample(
                label=label,
                size=sign * len(rows),
                mean=features[labels == label].mean(axis=0, dtype=np.float64),
                transformed_mean=transformed_mean,
                scatter=sign * (centred.T @ centred),
            )

    def absorb(self, other: Self, ids: np.ndarray) -> None:
        sizes, means, transformed_means = other._per_class()
        present = np.flatnonzero(sizes)
        matrices = other.scatters.numpy()
        # A shared scatter comes with the first class alone.
        scatters = dict(zip(present, matrices if self.shared else matrices[present], strict=False))
        self._join(
            _Sample(
                label=ids[label],
                size=sizes[label],
                mean=means[label],
                transformed_mean=transformed_means[label],
                scatter=scatters.get(label, 0),
            )
            for label in present
        )

    def _per_class(self) -> list[np.ndarray]:
        variables = self.sizes, self.means, self.transformed_means
        return [variable.numpy().astype(np.float64) for variable in variables]

    def _join(self, samples: Iterable[_Sample]) -> None:
        """By Chan's rule for the scatter of two samples."""
        sizes, means, transformed_means = self._per_class()
        added: dict[int, np.ndarray | float] = {}
        if self.shrunk_by.numpy() != np.float32(self.shrinkage):  # then no whitening is current
            added = {0 if self.shared else int(label): 0.0 for label in np.flatnonzero(sizes)}
            self.shrunk_by.assign(self.shrinkage)
        for label, size, mean, transformed_mean, scatter in samples:
            total = sizes[label] + size
            share = size / total if total else 0.0
            shift = transformed_mean - transformed_means[label]
            matrix = 0 if self.shared else label
            added[matrix] = added.get(matrix, 0) + scatter
            added[matrix] += np.outer(sizes[label] * share * shift, shift)
            means[label] += share * (mean - means[label])
            transformed_means[label] += share * shift
            sizes[label] = total
        scatters = np.array(self.scatters.numpy())
        whitenings = np.array(self.whitenings.numpy())
        for matrix, change in added.items():
            scatters[matrix] = without_residue(scatters[matrix] + change, scatters[matrix])
            # A correlation matrix has no scale, so the scatter serves as the covariance.
            whitenings[matrix] = whitening(scatters[matrix].astype(np.float64), self.shrinkage)
        directions = self.directions(means.astype(np.float32)).numpy()
        self.centres.assign((directions[:, None] @ whitenings)[:, 0])
        self.sizes.assign(sizes)
        self.means.assign(means)
        self.transformed_means.assign(transformed_means)
        self.scatters.assign(scatters)
        self.whitenings.assign(whitenings)
