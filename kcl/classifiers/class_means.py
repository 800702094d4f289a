"""Prediction by the nearest class mean, and herding, which picks images that keep a mean."""

import numpy as np
from keras import ops

from kcl.nn.losses import Tensor, norm
from kcl.nn.per_class import PerClass, fixed_dense

_COSINE_SCALE = 16.0  # spreads the scores out; it cannot change a label
_NO_IMAGES = -1e4


def unit_length(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=-1, keepdims=True), 1e-12)


class ClassMeans(PerClass):
    """Features and means have unit length, so the nearest mean has the largest cosine."""

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"means": np.zeros((self.rows, self.width)), "bias": np.full(self.rows, _NO_IMAGES)}

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        sums = np.zeros((self.rows, self.width))
        np.add.at(sums, labels, unit_length(features))
        self.means.assign(unit_length(sums))
        self.bias.assign(np.where(np.isin(np.arange(self.rows), labels), 0.0, _NO_IMAGES))

    def class_logits(self, features: Tensor) -> Tensor:
        directions = features / norm(features, -1, keepdims=True)
        return _COSINE_SCALE * ops.einsum("nd,cd->nc", directions, self.means) + self.bias

    def portable_logits(self, features: Tensor, classes: np.ndarray) -> Tensor:
        means, bias = self.means.numpy()[classes], self.bias.numpy()[classes]
        directions = features / norm(features, -1, keepdims=True)
        return fixed_dense(directions, _COSINE_SCALE * means.T, bias)


def herd(features: np.ndarray, count: int) -> np.ndarray:
    """Rows in an order in which each brings the mean of those so far nearest to that of all."""
    features = features.astype(np.float64)
    mean, lengths = features.mean(axis=0), (features**2).sum(axis=1)
    chosen: list[int] = []
    for size in range(1, min(count, len(features)) + 1):
        missing = size * mean - features[chosen].sum(axis=0)
        distances = lengths - 2 * features @ missing  # squared, less a constant
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
    return np.array(chosen, int)
