"""AnaCP (Momeni et al., 2025)."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.contrastive_projection import ContrastiveProjection
from kcl.methods.closed_form.ranpac import RanpacOptions
from kcl.methods.closed_form.ridge import RidgeOptions
from kcl.methods.shared.fixed_features import ClosedForm, ClosedFormOptions, classifier_option
from kcl.options.fields import option, redeclared
from kcl.options.methods import Defaults


@dataclass(frozen=True)
class AnacpOptions(ClosedFormOptions):
    defaults: ClassVar[Defaults] = {"update": {"projection_width": 2000}}

    classifier: str = classifier_option("anacp")
    ridge_penalty: float = redeclared(RidgeOptions, "ridge_penalty", 100.0)
    projection_width: int = redeclared(RanpacOptions, "projection_width", 5000)
    projection_heads: int = option(3, "Projections to average.", at_least=1, at_most=16, fixed=True)
    samples_per_class: int = option(
        100, "Sampled features on which the readout is fitted.", at_least=1, at_most=10_000
    )


class Anacp(ClosedForm):
    """Solves for a projection to well-spread targets, and for a readout on sampled features."""

    options_class = AnacpOptions

    def own_classifier(self) -> Classifier:
        return ContrastiveProjection(
            self.capacity,
            self.feature_width,
            seed=self.seed,
            penalty=self.options.ridge_penalty,
            projection_width=self.options.projection_width,
            heads=self.options.projection_heads,
            samples=self.options.samples_per_class,
        )
