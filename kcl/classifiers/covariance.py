"""FeCAM's classifier: Mahalanobis distances to class means, under shrunk covariances."""

import numpy as np
from keras import ops

from kcl.classifiers.base import NO_IMAGES, Classifier, FeatureBatches
from kcl.nn.losses import Tensor, squared_distances, unit_rows
from kcl.nn.portable import einsum_dense

_DISTANCE_SCALE = 50.0  # spreads the scores out; it cannot change a label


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


class Covariances(Classifier):
    """Keeps sums, so classes taught one by one end as if they had been taught together."""

    def __init__(
        self,
        capacity: int,
        width: int,
        shared: bool = False,
        power: float = 1.0,
        shrinkage: float = 1.0,
    ) -> None:
        self.shared, self.power, self.shrinkage = shared, power, shrinkage
        super().__init__(capacity, 1, width, seed=0)
        self.shrunk_by = self.add_weight((), "zeros", trainable=False, name="shrunk_by")
        for name in ("scatters", "whitenings") if shared else ():
            matrix = self.add_weight((1, width, width), "zeros", trainable=False, name=name)
            setattr(self, name, matrix)

    def initial_values(self) -> dict[str, np.ndarray]:
        vectors = ("means", "transformed_means", "centres")
        shapes: dict[str, tuple] = {"sizes": ()} | dict.fromkeys(vectors, (self.width,))
        if not self.shared:
            shapes |= dict.fromkeys(("scatters", "whitenings"), (self.width, self.width))
        return {name: np.zeros((self.rows, *shape), np.float32) for name, shape in shapes.items()}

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
        return -_DISTANCE_SCALE * self(features) + ops.where(self.sizes > 0, 0.0, NO_IMAGES)

    def include(self, batches: FeatureBatches) -> None:
        sizes, means, transformed_means = (
            variable.numpy().astype(np.float64)
            for variable in (self.sizes, self.means, self.transformed_means)
        )
        added: dict[int, np.ndarray | float] = {}
        if self.shrunk_by.numpy() != np.float32(self.shrinkage):  # then no whitening is current
            added = {0 if self.shared else int(label): 0.0 for label in np.flatnonzero(sizes)}
            self.shrunk_by.assign(self.shrinkage)
        for features, labels in batches:
            transformed = self.transform(features).numpy().astype(np.float64)
            for label in np.unique(labels):
                rows = transformed[labels == label]
                total, shift = sizes[label] + len(rows), rows.mean(0) - transformed_means[label]
                # Chan's rule for merging the scatter of two samples.
                centred = np.vstack(
                    [rows - rows.mean(0), shift * np.sqrt(sizes[label] * len(rows) / total)]
                )
                matrix = 0 if self.shared else label
                added[matrix] = added.get(matrix, 0) + centred.T @ centred
                means[label] += (features[labels == label] - means[label]).sum(0) / total
                transformed_means[label] += shift * len(rows) / total
                sizes[label] = total
        scatters, whitenings = np.array(self.scatters.numpy()), np.array(self.whitenings.numpy())
        for matrix, scatter in added.items():
            scatters[matrix] += scatter
            # A correlation matrix has no scale, so the scatter serves as the covariance.
            whitenings[matrix] = whitening(scatters[matrix].astype(np.float64), self.shrinkage)
        directions = self.directions(means.astype(np.float32)).numpy()
        self.centres.assign((directions[:, None] @ whitenings)[:, 0])
        self.sizes.assign(sizes)
        self.means.assign(means)
        self.transformed_means.assign(transformed_means)
        self.scatters.assign(scatters)
        self.whitenings.assign(whitenings)
