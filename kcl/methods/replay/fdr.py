"""Function distance regularisation (Benjamin et al., ICLR 2019)."""

from dataclasses import dataclass

import numpy as np
from keras import ops

from kcl.methods.base import Method
from kcl.nn.losses import MASKED, Terms, norm
from kcl.options.fields import option
from kcl.options.methods import ReplayBatchOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.memory_plan import MemoryPlan
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class FdrOptions(ReplayBatchOptions):
    function_distance_weight: float = option(
        1.0, "alpha: weight of the distance to the stored outputs.", at_least=0
    )

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(self.buffer_size, "chosen", rows=self.replay_batch_size)


class Fdr(Method):
    """After each step on the stream, a second one pulls stored images' outputs back."""

    options_class = FdrOptions
    takes_stored_features = True

    def build_parts(self) -> None:
        super().build_parts()
        self.add_memory_values("logits", (self.capacity,), blank=MASKED)

    def loss_terms(self, batch: Batch) -> Terms:
        return {"cross_entropy": self.classification_loss(batch.stream)}

    def distance_terms(self, batch: Batch) -> Terms:
        now = self.logits(batch.replay)
        then = batch.replay.values["logits"]
        distance = ops.mean(norm(ops.softmax(now) - ops.softmax(then), axis=1))
        return {"function_distance": self.options.function_distance_weight * distance}

    def update(self, batch: Batch) -> Terms:
        terms = super().update(batch)
        if not batch.has_replay:
            return terms
        distance, gradients = self.gradients(lambda: self.distance_terms(batch))
        self.descend(gradients)
        return terms | distance

    def end_task(self, stream: TaskStream) -> None:
        """Every task so far gets an equal share of the memory."""
        memory = stream.stored
        share = max(1, self.options.buffer_size // (self.task_index + 1))
        memory.keep_first(share, memory.tasks)
        # With more tasks than slots, the oldest images make room.
        ages = np.arange(len(memory))[::-1]
        memory.keep(ages < memory.capacity - share)

        order = self.random("exemplars").permutation(len(stream.source))
        chosen = stream.source.take(order[:share])
        memory.add(chosen, stream.task)
        memory.values["logits"][-len(chosen) :] = self.training_logits(self.embed_now(chosen))
