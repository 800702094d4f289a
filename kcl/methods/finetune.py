"""The lower bound."""

from kcl.methods.base import Method
from kcl.nn.losses import Terms
from kcl.pipelines.streams.batch import Batch


class Finetune(Method):
    """Cross-entropy on whatever comes, with nothing against forgetting."""

    takes_stored_features = True
    relearns_known_images = True  # they are all that stands against forgetting

    def loss_terms(self, batch: Batch) -> Terms:
        return {"cross_entropy": self.classification_loss(batch)}
