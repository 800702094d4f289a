"""The lower bound."""

from kcl.methods.shared.method import Method
from kcl.nn.losses import Tensor
from kcl.pipelines.batch import Batch


class Finetune(Method):
    """Cross-entropy on whatever comes, with nothing against forgetting."""

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        return {"cross_entropy": self.classification_loss(batch.images, batch.labels)}
