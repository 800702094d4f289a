"""Replay with an asymmetric cross-entropy (Caccia et al., ICLR 2022)."""

from keras import ops

from kcl.methods.base import Method, Terms
from kcl.nn.losses import cross_entropy, masked
from kcl.options.baselines import ErAceOptions
from kcl.pipelines.batch import Batch


class ErAce(Method):
    """New images do not push down the logits of known classes that their batch lacks."""

    options_class = ErAceOptions

    def build_parts(self) -> None:
        super().build_parts()
        self.seen = self.add_weight((self.capacity,), "zeros", trainable=False)

    def loss_terms(self, batch: Batch) -> Terms:
        images, labels = batch.stream
        present = ops.max(ops.one_hot(labels, self.capacity), axis=0)
        logits = masked(self.logits(images), present >= self.seen)
        self.seen.assign(ops.maximum(self.seen, present))
        terms = {"cross_entropy": cross_entropy(logits, labels)}
        if batch.has_replay:
            terms["replay_cross_entropy"] = self.classification_loss(*batch.replay)
        return terms
