"""What every classifier offers."""

from collections.abc import Iterable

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
