"""A closed-form classifier that knows some of its images only as parts of its sums.

Such images came under `keep_features=False`, or with a learner that an earlier kcl saved.
"""

import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.learner.catalogue.change import Change
from kcl.learner.fits.from_rows import FromRows
from kcl.pipelines.sources import Source


class FromSums(FromRows):
    def _sizes(self) -> np.ndarray:
        sizes = super()._sizes()
        unrecorded = list(self.classes.unrecorded)
        sizes[unrecorded] = self.classifier.class_sizes()[unrecorded] / self.views
        return sizes

    def _update_sums(self, change: Change, images: Source | None) -> Novelty | None:
        sums = self.sums()
        sums.follow_images(change, images)
        return sums.novelty
