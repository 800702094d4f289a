"""What every classifier offers."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from kcl.nn.losses import Tensor
from kcl.nn.per_class import PerClass

FeatureBatches = Iterable[tuple[np.ndarray, np.ndarray]]  # (features, labels)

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
    """One that depends on sums over its images alone, so that others' can be added or taken out."""

    def class_sizes(self) -> np.ndarray:
        """How many images each class has: NaN where it has some, but keeps no count."""
        raise TypeError(f"{type(self).__name__} must define class_sizes().")

    def absorb(self, other: Self, ids: np.ndarray, sign: float = 1.0) -> None:
        """Add a like classifier's images, or take them out. Its class c is `ids[c]` here."""
        raise TypeError(f"{type(self).__name__} must define absorb().")
