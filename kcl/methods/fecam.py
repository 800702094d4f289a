"""FeCAM (Goswami et al., NeurIPS 2023)."""

from kcl.classifiers.coding_vectors import CodingVectors
from kcl.classifiers.covariance import CovarianceHead
from kcl.methods.shared.method import Method
from kcl.nn.losses import Tensor, cross_entropy, masked
from kcl.options.methods import FecamOptions
from kcl.pipelines.batch import Batch
from kcl.pipelines.stream import TaskStream

_COSINE_SCALE = 16.0


class Fecam(Method):
    """Trains the backbone on the first task at most. A class is then its mean and covariance."""

    options_class = FecamOptions

    def build_parts(self) -> None:
        shared = self.options.covariance == "shared"
        self.head = CovarianceHead(
            self.capacity, self.feature_width, shared, self.options.feature_power
        )
        self.cosine_head = CodingVectors(self.capacity, 1, self.feature_width, self.seed)

    def epochs(self, first_task: bool) -> int:
        return super().epochs(first_task) if first_task and self.backbone.trainable else 0

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        logits = _COSINE_SCALE * self.cosine_head.class_cosines(self.features(batch.images))
        return {"cross_entropy": cross_entropy(masked(logits, self.learned > 0), batch.labels)}

    def end_task(self, stream: TaskStream) -> None:
        self.head.include(self.embed_task(stream), self.options.shrinkage)
