"""The lower bound."""

from kcl.methods.base import Method
from kcl.nn.losses import Tensor, cross_entropy
from kcl.pipelines.stream import Batch


class Finetune(Method):
    """Cross-entropy on whatever comes, with nothing against forgetting."""

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.training_logits(self.features(batch.images))
        return {"cross_entropy": cross_entropy(logits, batch.labels)}
