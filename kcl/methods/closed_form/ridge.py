"""Ridge regression on fixed features."""

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.options.closed_form import RidgeOptions


class Ridge(ClosedForm):
    """One linear layer, which ends as if it had been fitted to all tasks at once."""

    options_class = RidgeOptions

    def own_classifier(self) -> Classifier:
        options, shape = self.options, (self.capacity, self.feature_width)
        solving = options.ridge_penalty, options.balance_classes, options.square_roots
        return RidgeReadout(*shape, self.seed, *solving)
