"""Experience replay (Chaudhry et al., 2019)."""

from keras import ops

from kcl.methods.base import Method
from kcl.nn.losses import Tensor, Terms, cross_entropy, masked
from kcl.nn.per_class import SeenClasses
from kcl.options.methods import ErOptions
from kcl.pipelines.streams.batch import Batch


class Er(Method):
    """One cross-entropy over the stream batch joined with a batch from the memory.

    The options ask for a memory, and the pipeline does the joining.
    """

    options_class = ErOptions
    takes_stored_features = True
    reads_replay_apart = False

    def build_parts(self) -> None:
        super().build_parts()
        if self.options.mask_absent_classes:
            self.seen = SeenClasses(self.capacity, 1, 0, self.seed)

    def loss_terms(self, batch: Batch) -> Terms:
        return {"cross_entropy": self.joined_loss(self.logits(batch), batch)}

    def joined_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        if self.options.mask_absent_classes:
            replayed = ops.arange(ops.shape(logits)[0], dtype="int32") >= batch.stream_rows
            logits = masked(logits, replayed[:, None] | self.seen.contested(batch.stream.labels))
        return cross_entropy(logits, batch.labels)
