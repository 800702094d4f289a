"""FeCAM (Goswami et al., NeurIPS 2023)."""

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.covariance import Covariances
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.options.closed_form import FecamOptions


class Fecam(ClosedForm):
    """A class is the mean and the covariance of its features."""

    options_class = FecamOptions

    def own_classifier(self) -> Classifier:
        options, shape = self.options, (self.capacity, self.feature_width)
        shared = options.covariance == "shared"
        return Covariances(*shape, shared, options.feature_power, options.shrinkage)
