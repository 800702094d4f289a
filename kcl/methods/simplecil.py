"""SimpleCIL (Zhou et al., 2023)."""

from kcl.classifiers.base import Classifier
from kcl.classifiers.class_means import RawClassMeans
from kcl.methods.shared.closed_form import ClosedForm
from kcl.options.closed_form import SimplecilOptions


class Simplecil(ClosedForm):
    """A class is the mean of its features."""

    options_class = SimplecilOptions

    def own_classifier(self) -> Classifier:
        return RawClassMeans(self.capacity, 1, self.feature_width, self.seed)
