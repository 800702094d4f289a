"""RanPAC (McDonnell et al., NeurIPS 2023)."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.classifiers.classifier import Classifier
from kcl.methods.closed_form.ridge import Ridge, RidgeOptions
from kcl.methods.shared.fixed_features import classifier_option
from kcl.options.fields import option
from kcl.options.methods import Defaults


@dataclass(frozen=True)
class RanpacOptions(RidgeOptions):
    defaults: ClassVar[Defaults] = {"update": {"projection_width": 2000, "square_roots": False}}

    classifier: str = classifier_option("ranpac")
    projection_width: int = option(
        5000, "Outputs of the projection.", at_least=1, at_most=20_000, fixed=True
    )


class Ranpac(Ridge):
    """Ridge regression on a wide, fixed, random ReLU layer."""

    options_class = RanpacOptions

    def own_classifier(self) -> Classifier:
        return self.readout(projection_width=self.options.projection_width)
