"""The cosine head."""

import numpy as np
from keras import ops

from kcl.classifiers.classifier import Classifier
from kcl.nn.losses import Tensor, cosines
from kcl.pipelines.randomness import generator


class CosineHead(Classifier):
    """A learned multiple of the cosine between a feature and each class's row."""

    stored_name = "head"
    trained = ("kernel",)

    def __init__(self, capacity: int, width: int, *, seed: int) -> None:
        super().__init__(capacity, width, seed=seed)
        self.scale = self.add_weight((), "ones", name="scale")

    def initial_values(self) -> dict[str, np.ndarray]:
        rows = generator(self.seed, "head").uniform(-1, 1, (self.rows, self.width))
        return {"kernel": rows * self.width**-0.5}

    def call(self, features: Tensor) -> Tensor:
        return cosines(features, self.kernel) * ops.copy(self.scale)  # an export holds no variable
