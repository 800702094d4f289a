"""Averaged GEM (Chaudhry et al., ICLR 2019)."""

from dataclasses import dataclass
from typing import ClassVar

from keras import ops

from kcl.methods.shared.flat_gradients import WithFlatGradients
from kcl.nn.losses import Tensor, Terms
from kcl.options.methods import (
    ReplayBatchOptions,
)
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.memory_plan import MemoryPlan


@dataclass(frozen=True)
class AgemOptions(ReplayBatchOptions):
    runs_on_replicas: ClassVar[bool] = False

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(
            self.buffer_size, "ring", rows=self.replay_batch_size, finished_tasks_only=True
        )


def project(gradient: Tensor, reference: Tensor) -> Tensor:
    """The gradient without the part that would raise the reference's loss."""
    conflict = ops.minimum(ops.sum(gradient * reference), 0.0)
    return gradient - ops.divide_no_nan(conflict, ops.sum(reference * reference)) * reference


class Agem(WithFlatGradients):
    """A step may not raise the loss on a batch from earlier tasks."""

    options_class = AgemOptions
    takes_stored_features = True

    def update(self, batch: Batch) -> Terms:
        loss, gradient = self.flat_gradient(lambda: self.classification_loss(batch.stream))
        if batch.has_replay:
            _, reference = self.flat_gradient(lambda: self.classification_loss(batch.replay))
            gradient = project(gradient, reference)
        self.descend_flat(gradient)
        return {"cross_entropy": loss}
