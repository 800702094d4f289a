"""Function distance regularisation (Benjamin et al., ICLR 2019)."""

from dataclasses import dataclass

import numpy as np
from keras import ops

from kcl.methods.shared.stored_logits import WithStoredLogits
from kcl.methods.variables import fill
from kcl.nn.losses import MASKED, Terms, norm
from kcl.options.fields import option
from kcl.options.methods import ReplayBatchOptions
from kcl.pipelines.randomness import generator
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


class Fdr(WithStoredLogits):
    """After each step on the stream, a second one pulls stored images' outputs back."""

    options_class = FdrOptions

    def loss_terms(self, batch: Batch) -> Terms:
        return {"cross_entropy": self.classification_loss(batch.stream)}

    def distance_terms(self, batch: Batch) -> Terms:
        now = self.logits(batch.replay)
        then = self.stored_logits(batch.read_slots)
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
        share = max(1, self.options.buffer_size // self.tasks_begun)
        memory.keep_first(share, memory.tasks)
        # With more tasks than slots, the oldest images make room.
        ages = np.arange(len(memory))[::-1]
        memory.keep(ages < memory.capacity - share)

        fill(self.logits_by_slot, memory.logits, blank=MASKED)  # now with a column for every class
        earlier_logits = self.logits_by_slot.numpy()[: len(memory)]
        order = generator(self.seed, "exemplars", stream.task).permutation(len(stream.source))
        chosen = stream.source.take(order[:share])
        memory.add(chosen, stream.task)
        new_logits = self.training_logits(self.image_encoder.embed_all(chosen))
        memory.logits = np.vstack([earlier_logits, new_logits])
