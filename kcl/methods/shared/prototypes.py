"""Mean features of classes, which stand in for their images."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from keras import ops

from kcl.nn.losses import Tensor
from kcl.nn.per_class import PerClass


class Moments(NamedTuple):
    """Sums over the features of each label."""

    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(
        cls, batches: Iterable[tuple[np.ndarray, np.ndarray]], rows: int, width: int
    ) -> "Moments":
        moments = cls(np.zeros(rows), np.zeros((rows, width)), np.zeros((rows, width)))
        for features, labels in batches:
            features = features.astype(np.float64)
            np.add.at(moments.counts, labels, 1)
            np.add.at(moments.sums, labels, features)
            np.add.at(moments.squares, labels, features**2)
        return moments


class Prototypes(PerClass):
    stored_name = "prototypes"

    def __init__(self, capacity: int, rotations: int, width: int) -> None:
        super().__init__(capacity, rotations, width, seed=0)
        self.radius = self.add_weight((), "zeros", trainable=False, name="radius")

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"means": np.zeros((self.rows, self.width)), "sizes": np.zeros(self.rows)}

    def estimate(self, moments: Moments) -> None:
        """Provisional prototypes for labels that have none yet. `include` replaces them."""
        fresh = (self.sizes.numpy() == 0)[:, None]
        means = moments.sums / np.maximum(moments.counts, 1)[:, None]
        self.means.assign(np.where(fresh, means, self.means.numpy()))

    def include(self, moments: Moments) -> None:
        """Each prototype becomes the mean over all features that its label has had."""
        sizes = self.sizes.numpy() + moments.counts
        sums = self.means.numpy() * self.sizes.numpy()[:, None].astype(np.float64) + moments.sums
        self.means.assign(sums / np.maximum(sizes, 1)[:, None])
        self.sizes.assign(sizes)

    def measure_radius(self, moments: Moments) -> None:
        """The root of the mean variance within a class, from unrotated images."""
        counts, sums, squares = (values[:: self.rotations] for values in moments)
        counts, sums, squares = counts[counts > 1, None], sums[counts > 1], squares[counts > 1]
        variances = np.maximum(squares - sums**2 / counts, 0) / (counts - 1)
        self.radius.assign(np.sqrt(variances.mean()) if variances.size else 0.0)

    def with_noise(self, classes: Tensor, normals: Tensor) -> Tensor:
        return ops.take(self.means, classes * self.rotations, axis=0) + self.radius * normals

    def mixed(self, labels: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
        base, other = (ops.take(self.means, rows, axis=0) for rows in (labels, partners))
        return shares[:, None] * base + (1 - shares[:, None]) * other


class ClassGaussians(PerClass):
    stored_name = "gaussians"

    def initial_values(self) -> dict[str, np.ndarray]:
        shape = self.rows, self.width
        return {"means": np.zeros(shape), "covariances": np.zeros((*shape, self.width), np.float32)}

    def fit(self, features_by_label: Iterable[tuple[int, np.ndarray]]) -> None:
        means, covariances = np.array(self.means.numpy()), np.array(self.covariances.numpy())
        for label, features in features_by_label:
            means[label] = features.mean(axis=0)
            offsets = features - means[label]
            covariances[label] = offsets.T @ offsets / max(len(features) - 1, 1)
        self.means.assign(means)
        self.covariances.assign(covariances)


def choose_among(candidates: Tensor, uniforms: Tensor) -> Tensor:
    """For each uniform draw, one of the true columns of its row, all equally likely."""
    running = ops.cumsum(ops.cast(candidates, "float32"), axis=-1)
    passed = running <= ops.floor(uniforms[:, None] * running[..., -1:])
    return ops.sum(ops.cast(passed, "int32"), axis=-1)
