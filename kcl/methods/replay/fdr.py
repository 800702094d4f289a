"""Function distance regularisation (Benjamin et al., ICLR 2019)."""

import numpy as np
from keras import ops

from kcl.methods.shared.stored_logits import WithStoredLogits
from kcl.nn.losses import MASKED, Terms, norm
from kcl.options.baselines import FdrOptions
from kcl.pipelines.randomness import generator
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


class Fdr(WithStoredLogits):
    """After each step on the stream, a second one pulls stored images' outputs back."""

    options_class = FdrOptions

    def loss_terms(self, batch: Batch) -> Terms:
        return {"cross_entropy": self.classification_loss(batch.stream)}

    def distance_terms(self, batch: Batch) -> Terms:
        now, then = self.logits(batch.replay), self.stored_logits(batch.read_slots)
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
        memory, share = stream.stored, max(1, self.options.buffer_size // self.tasks_begun)
        memory.keep_first(share, memory.tasks)
        memory.keep(np.arange(len(memory))[::-1] < memory.capacity - share)  # more tasks than slots
        order = generator(self.seed, "exemplars", stream.task).permutation(len(stream.source))
        chosen = stream.source.take(order[:share])
        self.fill_task_weight("logits", memory.logits, MASKED)  # now with a column for every class
        earlier = self.task_weights["logits"].numpy()[: len(memory)]
        memory.add(chosen, stream.task)
        memory.logits = np.vstack(
            [earlier, self.training_logits(self.image_encoder.embed_all(chosen))]
        )
