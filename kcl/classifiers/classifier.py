"""What every classifier offers."""

from typing import ClassVar, Self

import numpy as np

from kcl.classifiers.statistics import FeatureBatches
from kcl.nn.losses import Tensor
from kcl.nn.per_class import PerClass

NO_IMAGES = -1e4  # added to the logit of a class of which nothing was included


class Classifier(PerClass):
    """A way to predict. As a `PerClass` layer it grows with the classes, and `reset` forgets one.

    Evaluation, `predict` and every export call `class_logits`. For that it uses `keras.ops`, and
    meets its large arrays through `einsum_dense` alone.
    """

    def include(self, batches: FeatureBatches) -> None:
        """Add these features to its statistics. A head that gradients train has none."""

    def class_logits(self, features: Tensor) -> Tensor:
        """One column for each class."""
        return self(features)


class Summed(Classifier):
    """One that depends on sums over its images alone, so that others' can be added or taken out.

    `add` and `absorb` change the sums, and `refresh` then derives its weights from them.
    """

    subtracts_exactly: ClassVar[bool] = False  # its sums are float64

    def include(self, batches: FeatureBatches) -> None:
        self.add(batches)
        self.refresh()

    def class_sizes(self) -> np.ndarray:
        """How many images each class has: NaN where it has some, but keeps no count."""
        raise TypeError(f"{type(self).__name__} must define class_sizes().")

    def add(self, batches: FeatureBatches, sign: float = 1.0) -> None:
        """Adds these features or, with a sign of -1, takes them out."""
        raise TypeError(f"{type(self).__name__} must define add().")

    def absorb(self, other: Self, ids: np.ndarray) -> None:
        """Adds a like classifier's images. Its class c is `ids[c]` here."""
        raise TypeError(f"{type(self).__name__} must define absorb().")

    def refresh(self) -> None:
        """Nothing, for one whose weights are always current."""

    def clear(self) -> None:
        self.reset(np.ones(self.rows, bool))
