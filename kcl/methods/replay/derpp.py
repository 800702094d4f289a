"""Dark experience replay ++ (Buzzega et al., NeurIPS 2020)."""

from dataclasses import dataclass, replace

import numpy as np
from keras import ops

from kcl.methods.base import Method
from kcl.nn.losses import (
    MASKED,
    Tensor,
    Terms,
    cross_entropy,
    mean_where,
)
from kcl.options.fields import option
from kcl.options.methods import (
    ReplayOptions,
)
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.memory_plan import MemoryPlan
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class DerppOptions(ReplayOptions):
    logit_weight: float = option(0.2, "alpha: weight of the error to stored logits.", at_least=0)
    label_weight: float = option(1.0, "beta: weight of the replayed cross-entropy.", at_least=0)

    @property
    def memory_plan(self) -> MemoryPlan:
        return replace(super().memory_plan, draws=2)


def squared_error(logits: Tensor, stored: Tensor) -> Tensor:
    """The mean over images and over the classes that both cover."""
    covered = ops.minimum(logits, stored) > MASKED
    return mean_where(covered, ops.square(ops.where(covered, logits - stored, 0.0)))


class Derpp(Method):
    """Replays one batch against its stored logits, and another against its labels."""

    options_class = DerppOptions
    takes_stored_features = True

    def build_parts(self) -> None:
        super().build_parts()
        self.add_memory_values("logits", (self.capacity,), blank=MASKED)

    def loss_terms(self, batch: Batch) -> Terms:
        logits = self.logits(batch.stream)
        terms = {"cross_entropy": cross_entropy(logits, batch.stream.labels)}
        if batch.has_replay:
            half = ops.size(batch.replay.labels) // 2
            for_logits = batch.replay.rows(slice(None, half))
            for_labels = batch.replay.rows(slice(half, None))
            error = squared_error(self.logits(for_logits), for_logits.values["logits"])
            replayed = self.classification_loss(for_labels)
            terms["logits"] = self.options.logit_weight * error
            terms["replay_cross_entropy"] = self.options.label_weight * replayed
        self.remember(batch.stream, logits=logits)
        return terms

    def end_task(self, stream: TaskStream) -> None:
        memory = stream.stored
        if self.stop_training:  # no step has reached some of the images that were stored
            new = np.flatnonzero(memory.tasks == stream.task)
            features = self.embed_now(memory.source().take(new))
            memory.values["logits"][new] = self.training_logits(features)
