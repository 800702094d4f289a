"""FeCAM (Goswami et al., NeurIPS 2023)."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.covariance import Covariances
from kcl.methods.shared.fixed_features import ClosedForm, ClosedFormOptions, classifier_option
from kcl.options.fields import option, redeclared
from kcl.options.methods import NEW_AND_KNOWN_CLASSES, Defaults, MethodOptions


@dataclass(frozen=True)
class FecamOptions(ClosedFormOptions):
    defaults: ClassVar[Defaults] = {"update": {"covariance": "shared"}}
    scenarios: ClassVar[tuple[str, ...]] = NEW_AND_KNOWN_CLASSES

    protocol: str = redeclared(MethodOptions, "protocol", "offline")
    classifier: str = classifier_option("covariance")
    covariance: str = option(
        "per_class",
        "A matrix for each class, or one for all.",
        choices=("per_class", "shared"),
        fixed=True,
    )
    feature_power: float = option(
        0.5, "Tukey's transform of the features; 1 turns it off.", above=0, at_most=1, fixed=True
    )
    shrinkage: float = option(1.0, "gamma: pulls a covariance to its mean entries.", above=0)


class Fecam(ClosedForm):
    """A class is the mean and the covariance of its features."""

    options_class = FecamOptions

    def own_classifier(self) -> Classifier:
        return Covariances(
            self.capacity,
            self.feature_width,
            shared=self.options.covariance == "shared",
            power=self.options.feature_power,
            shrinkage=self.options.shrinkage,
        )
