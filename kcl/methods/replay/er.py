"""Experience replay (Chaudhry et al., 2019)."""

from dataclasses import dataclass, replace

from keras import ops

from kcl.methods.base import Method
from kcl.nn.losses import (
    Tensor,
    Terms,
    cross_entropy,
    masked,
)
from kcl.nn.per_class import SeenClasses
from kcl.options.fields import option
from kcl.options.methods import (
    ReplayOptions,
)
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.memory_plan import MemoryPlan


@dataclass(frozen=True)
class ErOptions(ReplayOptions):
    mask_absent_classes: bool = option(
        False,
        "As in ER-ACE, new images do not compete with known classes that their batch lacks.",
        fixed=True,
    )

    @property
    def memory_plan(self) -> MemoryPlan:
        """Under the mask, new and old classes meet in the replay alone."""
        return replace(super().memory_plan, offered_early=self.mask_absent_classes)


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
            self.seen = SeenClasses(self.capacity)

    def loss_terms(self, batch: Batch) -> Terms:
        return {"cross_entropy": self.joined_loss(self.logits(batch), batch)}

    def joined_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        if self.options.mask_absent_classes:
            replayed = ops.arange(ops.shape(logits)[0], dtype="int32") >= batch.stream_rows
            contested = self.seen.contested(batch.stream.labels)
            logits = masked(logits, replayed[:, None] | contested)
        return cross_entropy(logits, batch.labels)
