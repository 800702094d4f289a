"""SDC's classifier: the nearest of the classes' mean embeddings."""

import numpy as np
from keras import ops

from kcl.classifiers.classifier import NO_IMAGES, Classifier
from kcl.classifiers.numpy_heads import PROTOTYPE_SCALE
from kcl.classifiers.statistics import ClassSums, FeatureBatches, unit_length
from kcl.nn.losses import Tensor, squared_distances, unit_rows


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
        return -PROTOTYPE_SCALE * squared + ops.where(self.sizes > 0, 0.0, NO_IMAGES)
