"""PASS (Zhu et al., CVPR 2021)."""

import numpy as np

from kcl.methods.shared.exemplar_free import ExemplarFree
from kcl.nn.losses import Tensor, cross_entropy, masked
from kcl.nn.per_class import LinearHead
from kcl.nn.prototypes import Prototypes
from kcl.options.methods import ExemplarFreeOptions


class Pass(ExemplarFree):
    """A linear head that rehearses old classes as their means plus Gaussian noise."""

    options_class = ExemplarFreeOptions

    def build_parts(self) -> None:
        super().build_parts()
        self.head = LinearHead(self.capacity, self.rotations, self.feature_width, self.seed)
        self.prototypes = Prototypes(self.capacity, 1, self.feature_width)

    def feature_terms(self, features: Tensor, labels: Tensor, noise: dict) -> dict[str, Tensor]:
        terms = {"cross_entropy": self.classify(features, labels)}
        if not self.first_task:
            classes = self.draw_old_classes(noise)
            rows = self.prototypes.with_noise(classes, noise["offset"])
            rehearsal = self.classify(rows, classes * self.rotations)
            terms["prototype_cross_entropy"] = self.options.prototype_weight * rehearsal
        return terms

    def classify(self, rows: Tensor, labels: Tensor) -> Tensor:
        logits = self.options.logit_scale * self.head(rows)
        return cross_entropy(masked(logits, self.present_labels()), labels)

    def class_logits(self, features: Tensor) -> Tensor:
        return self.options.logit_scale * self.head.class_logits(features)

    def portable_logits(self, features: Tensor, classes: np.ndarray) -> Tensor:
        return self.options.logit_scale * self.head.portable_logits(features, classes)
