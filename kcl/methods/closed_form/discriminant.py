"""A linear discriminant that scores by angle. It is a learner's default on a frozen backbone."""

from dataclasses import dataclass

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.discriminant_head import DiscriminantHead
from kcl.methods.shared.fixed_features import ClosedForm, ClosedFormOptions, classifier_option
from kcl.options.fields import option


@dataclass(frozen=True)
class DiscriminantOptions(ClosedFormOptions):
    classifier: str = classifier_option("discriminant")
    random_layer: int = option(
        2560,
        "Outputs of the random layer that a learner adds once it has thousands of images.",
        at_least=0,
        at_most=20_000,
        fixed=True,
    )


class Discriminant(ClosedForm):
    """Each class's mean, under the scatter that all classes share. Small classes count in full."""

    options_class = DiscriminantOptions

    def own_classifier(self) -> Classifier:
        return DiscriminantHead(
            self.capacity, self.feature_width, layer_width=self.options.random_layer
        )
