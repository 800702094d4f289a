"""RanPAC (McDonnell et al., NeurIPS 2023)."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.methods.closed_form.ridge import RidgeOptions
from kcl.methods.shared.fixed_features import ClosedForm, classifier_option
from kcl.options.fields import option
from kcl.options.methods import Defaults


@dataclass(frozen=True)
class RanpacOptions(RidgeOptions):
    defaults: ClassVar[Defaults] = {"update": {"projection_width": 2000, "square_roots": False}}

    classifier: str = classifier_option("ranpac")
    projection_width: int = option(
        5000, "Outputs of the projection.", at_least=1, at_most=20_000, fixed=True
    )


class Ranpac(ClosedForm):
    """Ridge regression on a wide, fixed, random ReLU layer."""

    options_class = RanpacOptions

    def own_classifier(self) -> Classifier:
        return RidgeReadout(
            self.capacity,
            self.feature_width,
            seed=self.seed,
            penalty=self.options.ridge_penalty,
            balanced=self.options.balance_classes,
            square_roots=self.options.square_roots,
            projection_width=self.options.projection_width,
        )
