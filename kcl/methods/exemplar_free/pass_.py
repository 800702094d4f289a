"""PASS (Zhu et al., CVPR 2021)."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.classifiers.linear import LinearHead
from kcl.methods.shared.prototypes import Prototypes
from kcl.methods.shared.rehearsal import PrototypeRehearsal, RehearsalOptions
from kcl.nn.losses import Tensor, Terms, cross_entropy, masked
from kcl.options.methods import (
    Defaults,
)


@dataclass(frozen=True)
class PassOptions(RehearsalOptions):
    # The weight acts as a prior for the old classes. At the authors' 10, it outweighs whatever
    # a small network's features say of a new one.
    defaults: ClassVar[Defaults] = {
        "offline": {"prototype_weight": 0.5},
        "online": {"prototype_weight": 1.0},
        "update": {"prototype_weight": 1.0},
    }


class Pass(PrototypeRehearsal):
    """A linear head that rehearses old classes as their means plus Gaussian noise."""

    options_class = PassOptions

    def build_parts(self) -> None:
        super().build_parts()
        self.head = LinearHead(
            self.capacity,
            self.feature_width,
            rotations=self.rotations,
            seed=self.seed,
            scale=self.options.logit_scale,
        )
        self.prototypes = Prototypes(self.capacity, self.feature_width)

    def feature_terms(self, features: Tensor, labels: Tensor, noise: dict) -> Terms:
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
