"""The linear head."""

import numpy as np

from kcl.classifiers.classifier import Classifier
from kcl.nn.losses import Tensor
from kcl.nn.portable import einsum_dense
from kcl.pipelines.randomness import generator


class LinearHead(Classifier):
    """It predicts by the rows of unrotated images, times `scale`."""

    stored_name = "head"
    trained = ("kernel", "bias")

    def __init__(
        self, capacity: int, width: int, *, rotations: int = 1, seed: int, scale: float = 1.0
    ) -> None:
        super().__init__(capacity, width, rotations=rotations, seed=seed)
        self.scale = scale

    def initial_values(self) -> dict[str, np.ndarray]:
        bound = self.width**-0.5
        rows = generator(self.seed, "head").uniform(-bound, bound, (self.rows, self.width + 1))
        return {"kernel": rows[:, :-1], "bias": rows[:, -1]}

    def call(self, features: Tensor) -> Tensor:
        return einsum_dense("nd,cd->nc", features, self.kernel, self.bias)

    def class_logits(self, features: Tensor) -> Tensor:
        return self.scale * self(features)[:, :: self.rotations]

    def is_as_initialised(self) -> bool:
        initial = self.initial_values().items()
        return all(np.array_equal(getattr(self, name), np.float32(rows)) for name, rows in initial)
