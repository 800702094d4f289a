"""The discriminant as a layer."""

import numpy as np
from keras import ops

from kcl.backend.graph import value_now
from kcl.classifiers.classifier import NO_IMAGES
from kcl.classifiers.discriminant import LAYER_SCALE, LINEAR, Discriminant, random_signs
from kcl.classifiers.kept_statistics import KeptStatistics
from kcl.classifiers.ridge_readout import Solved
from kcl.nn.losses import Tensor
from kcl.nn.portable import einsum_dense


def _directions(features: Tensor) -> Tensor:
    """Equals NumPy's `unit_length`, also for features so short that `unit_rows` leaves them so."""
    squared = ops.sum(ops.square(features), axis=-1, keepdims=True)
    return features / ops.sqrt(ops.maximum(squared, 1e-24))


class DiscriminantHead(Solved):
    """Its own sums give the linear one. A learner may `take` one that has the random layer too."""

    def __init__(self, capacity: int, width: int, *, layer_width: int) -> None:
        self.layer_width = layer_width
        super().__init__(capacity, width)
        self.kept = [KeptStatistics(capacity, width, _directions)]

    def initial_values(self) -> dict[str, np.ndarray]:
        return super().initial_values() | {"layer_kernel": np.zeros((self.rows, self.layer_width))}

    @property
    def uses_layer(self) -> bool:
        return bool(value_now(self.layer_kernel).any())

    def linear(self) -> Discriminant:
        known = self.kept[0].read().present()
        return Discriminant.of(known.counts, known.means, known.scatter, LINEAR)

    def refresh(self) -> None:
        self.take(self.linear() if self.class_sizes().any() else None)

    def take(self, solved: Discriminant | None) -> None:
        kernel = np.zeros((self.rows, self.width + self.layer_width), np.float32)
        bias = np.full(self.rows, NO_IMAGES)
        if solved is not None:
            present = self.class_sizes() > 0
            rows, bias[present] = solved.weights()
            kernel[present, : rows.shape[1]] = rows
        self.kernel.assign(kernel[:, : self.width])
        self.layer_kernel.assign(kernel[:, self.width :])
        self.bias.assign(bias)

    def call(self, features: Tensor) -> Tensor:
        directions = _directions(features)
        logits = einsum_dense("nd,cd->nc", directions, self.kernel, self.bias)
        if not self.uses_layer:
            return logits
        signs = ops.convert_to_tensor(random_signs(self.width, self.layer_width))
        hidden = ops.relu(einsum_dense("nd,dm->nm", directions, signs))
        return logits + einsum_dense("nm,cm->nc", LAYER_SCALE * hidden, self.layer_kernel)
