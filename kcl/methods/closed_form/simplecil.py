"""SimpleCIL (Zhou et al., 2023)."""

from dataclasses import dataclass

from kcl.classifiers.class_means import RawClassMeans
from kcl.classifiers.classifier import Classifier
from kcl.methods.shared.fixed_features import ClosedForm, ClosedFormOptions, classifier_option


@dataclass(frozen=True)
class SimplecilOptions(ClosedFormOptions):
    classifier: str = classifier_option("simplecil")


class Simplecil(ClosedForm):
    """A class is the mean of its features."""

    options_class = SimplecilOptions

    def own_classifier(self) -> Classifier:
        return RawClassMeans(self.capacity, self.feature_width)
