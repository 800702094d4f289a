"""LwF for many classes: iCaRL's loss without its exemplars (Rebuffi et al., CVPR 2017)."""

from dataclasses import dataclass
from typing import ClassVar

from keras import ops

from kcl.methods.shared.old_head import WithOldHead
from kcl.nn.losses import Terms
from kcl.options.methods import (
    NEW_CLASSES_ONLY,
    MethodOptions,
)
from kcl.pipelines.streams.batch import Batch


@dataclass(frozen=True)
class LwfMcOptions(MethodOptions):
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY


class LwfMc(WithOldHead):
    """A sigmoid for each class. New classes learn from labels, and old ones from the teacher."""

    options_class = LwfMcOptions

    def loss_terms(self, batch: Batch) -> Terms:
        targets = ops.one_hot(batch.labels, self.capacity)
        if not self.first_task:
            targets = ops.where(self.old > 0, ops.sigmoid(self.old_logits(batch)), targets)
        logits = self.head(self.features(batch))
        losses = ops.softplus(logits) - targets * logits
        by_class = ops.mean(losses, axis=0) * self.learned
        return {"binary_cross_entropy": ops.sum(by_class) / ops.sum(self.learned)}
