"""AnaCP (Momeni et al., 2025)."""

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.contrastive_projection import ContrastiveProjection
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.options.closed_form import AnacpOptions


class Anacp(ClosedForm):
    """Solves for a projection to well-spread targets, and for a readout on sampled features."""

    options_class = AnacpOptions

    def own_classifier(self) -> Classifier:
        options, shape = self.options, (self.capacity, self.feature_width)
        sizes = options.projection_width, options.projection_heads, options.samples_per_class
        return ContrastiveProjection(*shape, self.seed, options.ridge_penalty, *sizes)
