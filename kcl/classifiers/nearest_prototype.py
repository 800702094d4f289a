"""SDC's classifier: the nearest of the classes' mean embeddings."""

import numpy as np
from keras import ops

from kcl.classifiers.class_means import unit_length
from kcl.classifiers.class_sums import ClassSums
from kcl.classifiers.classifier import NO_IMAGES, Classifier, FeatureBatches
from kcl.nn.losses import Tensor, squared_distances, unit_rows

_DISTANCE_SCALE = 8.0  # spreads the scores out; it cannot change a label


class NearestPrototype(Classifier):
    """An embedding is a feature at unit length. The means are not scaled again."""

    stored_name = "prototypes"

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"means": np.zeros((self.rows, self.width)), "sizes": np.zeros(self.rows)}

    def include(self, batches: FeatureBatches) -> None:
        total = ClassSums.of_means(self.means.numpy(), self.sizes.numpy())
        for features, labels in batches:
            total.add(unit_length(features), labels)
        self.means.assign(total.means)
        self.sizes.assign(total.counts)

    def call(self, features: Tensor) -> Tensor:
        squared = squared_distances(unit_rows(features), self.means)
        return -_DISTANCE_SCALE * squared + ops.where(self.sizes > 0, 0.0, NO_IMAGES)
