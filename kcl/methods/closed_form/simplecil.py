"""SimpleCIL (Zhou et al., 2023)."""

from kcl.classifiers.class_means import RawClassMeans
from kcl.classifiers.classifier import Classifier
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.options.closed_form import SimplecilOptions


class Simplecil(ClosedForm):
    """A class is the mean of its features."""

    options_class = SimplecilOptions

    def own_classifier(self) -> Classifier:
        return RawClassMeans(self.capacity, 1, self.feature_width, self.seed)
