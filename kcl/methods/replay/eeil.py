"""End-to-end incremental learning (Castro et al., ECCV 2018)."""

import numpy as np
from keras import ops

from kcl.encoders.encoder import Teacher
from kcl.methods.phase import Phase
from kcl.methods.shared.exemplars import WithExemplars
from kcl.methods.shared.old_head import WithOldHead
from kcl.nn.losses import Tensor, Terms, cross_entropy, masked
from kcl.nn.stored_names import stored_as
from kcl.options.baselines import EeilOptions
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Source, rank_among_equals
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


def log_softmax_by_task(logits: Tensor, tasks: Tensor) -> Tensor:
    """The classes that have one number in `tasks` share a softmax."""
    by_class, count = ops.transpose(logits), tasks.shape[0] + 1
    largest = ops.segment_max(ops.stop_gradient(by_class), tasks, count)
    shifted = by_class - ops.take(largest, tasks, axis=0)
    sums = ops.segment_sum(ops.exp(shifted), tasks, count)
    return ops.transpose(shifted - ops.log(ops.take(sums, tasks, axis=0)))


class Eeil(WithExemplars, WithOldHead):
    """Learns a task beside its exemplars, then evens out the classes on a balanced subset."""

    options_class = EeilOptions

    def build_parts(self) -> None:
        super().build_parts()
        first_of_task = self.add_weight((self.capacity,), "zeros", "int32", trainable=False)
        self.first_of_task = stored_as("first_of_task", first_of_task)
        self.unbalanced = Teacher(self.image_encoder, "unbalanced")
        self.unbalanced_head = self.add_head_copy("unbalanced_head")

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        new = self.learned > self.old
        self.first_of_task.assign(ops.where(new, ops.argmax(new), self.first_of_task))

    def phases(self, stream: TaskStream) -> list[Phase]:
        if self.first_task:
            return [Phase("learning")]
        balancing = Phase(
            "balancing",
            self.balanced_subset(stream),
            self.balancing_terms,
            epochs=self.options.balancing_epochs,
            rate_factor=self.options.balancing_rate_factor,
            begin=self.keep_unbalanced_network,
        )
        return [Phase("learning"), balancing]

    def balanced_subset(self, stream: TaskStream) -> Source:
        """The exemplars, and as many images of each new class as an old one has."""
        images = stream.stored.source() + stream.source
        order = generator(self.seed, "balanced subset", stream.task).permutation(len(images))
        share = np.bincount(stream.stored.labels).max()
        return images.take(order[rank_among_equals(images.labels[order]) < share])

    def keep_unbalanced_network(self) -> None:
        self.unbalanced.take_snapshot()
        self.copy_head(self.unbalanced_head)

    def loss_terms(self, batch: Batch) -> Terms:
        return self.cross_distilled(self.logits(batch), batch)

    def balancing_terms(self, batch: Batch) -> Terms:
        logits, taught = self.logits(batch), self.unbalanced_head(self.unbalanced(batch))
        of_new_task = self.distillation(logits, taught, self.learned > self.old)
        return self.cross_distilled(logits, batch) | {"new_task_distillation": of_new_task}

    def cross_distilled(self, logits: Tensor, batch: Batch) -> Terms:
        terms = {"cross_entropy": cross_entropy(masked(logits, self.learned > 0), batch.labels)}
        if not self.first_task:
            terms["distillation"] = self.distillation(logits, self.old_logits(batch), self.old > 0)
        return terms

    def distillation(self, logits: Tensor, taught: Tensor, classes: Tensor) -> Tensor:
        """The sum over the tasks of these classes, each under a softmax of its own."""
        tasks, options = ops.where(classes, self.first_of_task, self.capacity), self.options
        now, then = (
            log_softmax_by_task(each / options.distillation_temperature, tasks)
            for each in (logits, taught)
        )
        losses = -ops.sum(ops.where(classes, ops.exp(then) * now, 0.0), axis=1)
        return options.distillation_weight * ops.mean(losses)
