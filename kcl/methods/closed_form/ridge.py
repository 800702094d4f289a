"""Ridge regression on fixed features."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.methods.shared.fixed_features import ClosedForm, ClosedFormOptions, classifier_option
from kcl.options.fields import option
from kcl.options.methods import Defaults


@dataclass(frozen=True)
class RidgeOptions(ClosedFormOptions):
    defaults: ClassVar[Defaults] = {
        "update": {"square_roots": True},
        "from_scratch": {"square_roots": False},
    }

    classifier: str = classifier_option("ridge")
    ridge_penalty: float | None = option(
        None, "lambda. Unset, it is chosen by generalised cross-validation.", above=0, tuned=True
    )
    balance_classes: bool = option(True, "Every class counts alike, however many images it has.")
    square_roots: bool = option(
        False, "Take each feature's square root first, and keep its sign.", fixed=True
    )


class Ridge(ClosedForm):
    """One linear layer, which ends as if it had been fitted to all tasks at once."""

    options_class = RidgeOptions

    def own_classifier(self) -> Classifier:
        return self.readout(projection_width=None)

    def readout(self, projection_width: int | None) -> RidgeReadout:
        return RidgeReadout(
            self.capacity,
            self.feature_width,
            seed=self.seed,
            penalty=self.options.ridge_penalty,
            balanced=self.options.balance_classes,
            square_roots=self.options.square_roots,
            projection_width=projection_width,
        )
