"""Mean features of classes, which stand in for their images."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from keras import ops

from kcl.classifiers.statistics import ClassSums
from kcl.nn.losses import Tensor
from kcl.nn.per_class import PerClass
from kcl.options.fields import option, redeclared
from kcl.options.methods import NEW_CLASSES_ONLY, Defaults, MethodOptions


@dataclass(frozen=True)
class PrototypeOptions(MethodOptions):
    """For a method that rehearses old classes by their mean features."""

    defaults: ClassVar[Defaults] = {"online": {"optimizer": "adam", "learning_rate": 1e-3}}
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY

    protocol: str = redeclared(MethodOptions, "protocol", "offline")
    logit_scale: float = option(10.0, "tau: multiplies logits or negative distances.", above=0)
    prototype_weight: float = option(
        10.0, "lambda 1: weight of the cross-entropy on prototypes.", at_least=0, tuned=True
    )
    feature_distillation_weight: float = option(
        10.0,
        "lambda 2: weight of the distance to the previous task's features.",
        at_least=0,
        tuned=True,
    )


class Prototypes(PerClass):
    stored_name = "prototypes"

    def __init__(self, capacity: int, width: int, *, rotations: int = 1) -> None:
        super().__init__(capacity, width, rotations=rotations)
        self.radius = self.add_weight((), "zeros", trainable=False, name="radius")

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"means": np.zeros((self.rows, self.width)), "sizes": np.zeros(self.rows)}

    def estimate(self, sums: ClassSums) -> None:
        """Provisional prototypes for labels that have none yet. `include` replaces them."""
        fresh = self.sizes.numpy() == 0
        self.means.assign(np.where(fresh[:, None], sums.means, self.means.numpy()))

    def include(self, sums: ClassSums) -> None:
        """Each prototype becomes the mean over all features that its label has had."""
        total = ClassSums.of_means(self.means.numpy(), self.sizes.numpy()) + sums
        self.means.assign(total.means)
        self.sizes.assign(total.counts)

    def measure_radius(self, sums: ClassSums, squares: ClassSums) -> None:
        """The root of the mean variance within a class, from unrotated images."""
        unrotated = np.arange(self.rows) % self.rotations == 0
        rows = unrotated & (sums.counts > 1)
        counts = sums.counts[rows, None]
        scatter = np.maximum(squares.sums[rows] - sums.sums[rows] ** 2 / counts, 0)
        variances = scatter / (counts - 1)
        self.radius.assign(np.sqrt(variances.mean()) if variances.size else 0.0)

    def with_noise(self, classes: Tensor, normals: Tensor) -> Tensor:
        return ops.take(self.means, classes * self.rotations, axis=0) + self.radius * normals

    def mixed(self, labels: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
        own = ops.take(self.means, labels, axis=0)
        other = ops.take(self.means, partners, axis=0)
        return shares[:, None] * own + (1 - shares[:, None]) * other


def choose_among(candidates: Tensor, uniforms: Tensor) -> Tensor:
    """For each uniform draw, one of the true columns of its row, all equally likely."""
    running = ops.cumsum(ops.cast(candidates, "float32"), axis=-1)
    passed = running <= ops.floor(uniforms[:, None] * running[..., -1:])
    return ops.sum(ops.cast(passed, "int32"), axis=-1)
