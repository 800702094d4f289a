"""Prediction by the nearest class mean."""

from typing import Self

import numpy as np
from keras import ops

from kcl.classifiers.classifier import NO_IMAGES, Summed
from kcl.classifiers.numpy_heads import COSINE_SCALE
from kcl.classifiers.statistics import ClassSums, FeatureBatches, unit_length
from kcl.nn.losses import Tensor, unit_rows
from kcl.nn.portable import einsum_dense


class ClassMeans(Summed):
    """The class whose mean has the largest cosine. It is the mean of unit-length features."""

    stored_name = "predictor"

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"sums": np.zeros((self.rows, self.width)), "bias": np.full(self.rows, NO_IMAGES)}

    def add(self, batches: FeatureBatches, sign: float = 1.0) -> None:
        new = ClassSums.none(self.rows, self.width)
        for features, labels in batches:
            new.add(self.summands(features), labels)
        self.sums.assign(self.sums.numpy() + sign * new.sums)
        self.bias.assign(np.where(new.counts > 0, 0, self.bias.numpy()))

    def class_sizes(self) -> np.ndarray:
        return np.where(self.bias.numpy() == 0, np.nan, 0)

    def absorb(self, other: Self, ids: np.ndarray) -> None:
        sums = self.sums.numpy().astype(np.float64)
        bias = np.array(self.bias.numpy())
        theirs = other.class_sizes() != 0
        np.add.at(sums, ids[theirs], other.sums.numpy()[theirs])
        bias[ids[theirs]] = 0
        self.sums.assign(sums)
        self.bias.assign(bias)

    def summands(self, features: np.ndarray) -> np.ndarray:
        return unit_length(features)

    def call(self, features: Tensor) -> Tensor:
        directions = unit_rows(features)
        means = unit_rows(ops.cast(self.sums, "float32"))
        return einsum_dense("nd,cd->nc", directions, COSINE_SCALE * means, self.bias)


class RawClassMeans(ClassMeans):
    """SimpleCIL's, which averages the features as they are."""

    exact = ("sums",)
    subtracts_exactly = True

    def summands(self, features: np.ndarray) -> np.ndarray:
        return features
