"""NAPA-VQ's classifier: a trainable vector for each label."""

import numpy as np
from keras import ops

from kcl.classifiers.classifier import Classifier
from kcl.nn.losses import Tensor, cosines, cross_entropy, masked, squared_distances
from kcl.pipelines.randomness import generator


class CodingVectors(Classifier):
    """It is trained on squared distances, and predicts by the cosine, times `scale`."""

    stored_name = "head"
    trained = ("vectors",)

    def __init__(
        self, capacity: int, width: int, *, rotations: int = 1, seed: int, scale: float
    ) -> None:
        super().__init__(capacity, width, rotations=rotations, seed=seed)
        self.scale = scale

    def initial_values(self) -> dict[str, np.ndarray]:
        random = generator(self.seed, "coding vectors")
        return {"vectors": random.standard_normal((self.rows, self.width))}

    def call(self, features: Tensor) -> Tensor:
        return squared_distances(features, self.vectors)

    def class_logits(self, features: Tensor) -> Tensor:
        return self.scale * cosines(features, self.vectors[:: self.rotations])


def distance_cross_entropy(
    squared: Tensor, labels: Tensor, present: Tensor, scale: float
) -> Tensor:
    """DCE. The distance in the logits is not squared."""
    return cross_entropy(masked(-scale * ops.sqrt(ops.maximum(squared, 1e-12)), present), labels)
