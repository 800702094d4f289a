"""FeCAM (Goswami et al., NeurIPS 2023)."""

from kcl.classifiers.base import Classifier
from kcl.classifiers.coding_vectors import CodingVectors
from kcl.classifiers.covariance import Covariances
from kcl.methods.shared.method import Method
from kcl.nn.losses import Terms, cross_entropy, masked
from kcl.options.exemplar_free import FecamOptions
from kcl.pipelines.batch import Batch

_COSINE_SCALE = 16.0


class Fecam(Method):
    """Trains the backbone on the first task at most. A class is then its mean and covariance."""

    options_class = FecamOptions

    def build_parts(self) -> None:
        self.head = CodingVectors(self.capacity, 1, self.feature_width, self.seed, _COSINE_SCALE)

    def make_classifier(self) -> Classifier:
        options = self.options
        if options.classifier != "covariance":
            return super().make_classifier()
        shape, shared = (self.capacity, self.feature_width), options.covariance == "shared"
        return Covariances(*shape, shared, options.feature_power, options.shrinkage)

    def epochs(self, first_task: bool) -> int:
        return super().epochs(first_task) if first_task and not self.image_encoder.frozen else 0

    def loss_terms(self, batch: Batch) -> Terms:
        logits = self.head.class_logits(self.features(batch))
        return {"cross_entropy": cross_entropy(masked(logits, self.learned > 0), batch.labels)}
