"""RanPAC (McDonnell et al., NeurIPS 2023)."""

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.options.closed_form import RanpacOptions


class Ranpac(ClosedForm):
    """Ridge regression on a wide, fixed, random ReLU layer."""

    options_class = RanpacOptions

    def own_classifier(self) -> Classifier:
        options, shape = self.options, (self.capacity, self.feature_width)
        solving = options.ridge_penalty, options.balance_classes, options.square_roots
        return RidgeReadout(*shape, self.seed, *solving, options.projection_width)
