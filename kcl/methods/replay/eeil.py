"""End-to-end incremental learning (Castro et al., ECCV 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from keras import ops

from kcl.encoders.encoder import Teacher
from kcl.methods.phase import Phase
from kcl.methods.shared.exemplars import ExemplarOptions, WithExemplars
from kcl.methods.shared.old_head import DistillationOptions, WithOldHead
from kcl.nn.losses import (
    Tensor,
    Terms,
    cross_entropy,
    masked,
)
from kcl.nn.stored_names import stored_as
from kcl.options.fields import option, redeclared
from kcl.options.methods import Defaults, MethodOptions
from kcl.pipelines.sources import Source, rank_among_equals
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class EeilOptions(ExemplarOptions):
    defaults: ClassVar[Defaults] = {
        "offline": {
            "optimizer": "sgd",
            "momentum": 0.9,
            "learning_rate": 0.1,
            "weight_decay": 1e-4,
            "balancing_epochs": 30,
        },
        "update": {"balancing_epochs": 10},
    }

    protocol: str = redeclared(MethodOptions, "protocol", "offline")
    distillation_weight: float = redeclared(DistillationOptions, "distillation_weight")
    distillation_temperature: float = redeclared(DistillationOptions, "distillation_temperature")
    balancing_epochs: int = option(1, "Passes over the balanced subset.", at_least=0)
    balancing_rate_factor: float = option(
        0.1, "Multiplies the learning rate in those passes.", above=0
    )


def log_softmax_by_task(logits: Tensor, tasks: Tensor) -> Tensor:
    """The classes that have one number in `tasks` share a softmax."""
    by_class = ops.transpose(logits)
    count = tasks.shape[0] + 1
    largest = ops.segment_max(ops.stop_gradient(by_class), tasks, count)
    shifted = by_class - ops.take(largest, tasks, axis=0)
    sums = ops.segment_sum(ops.exp(shifted), tasks, count)
    return ops.transpose(shifted - ops.log(ops.take(sums, tasks, axis=0)))


class Eeil(WithExemplars, WithOldHead):
    """Learns a task beside its exemplars, then evens out the classes on a balanced subset."""

    options_class = EeilOptions

    def build_parts(self) -> None:
        super().build_parts()
        first_of_task = self.add_weight((self.capacity,), "zeros", "int64", trainable=False)
        self.first_of_task = stored_as("first_of_task", first_of_task)
        self.unbalanced = Teacher(self.image_encoder, "unbalanced")
        self.unbalanced_head = self.head_copy("unbalanced_head")

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        new = self.learned > self.old
        self.first_of_task.assign(np.where(new, np.argmax(new), self.first_of_task.numpy()))

    def phases(self, stream: TaskStream) -> list[Phase]:
        if self.first_task:
            return [Phase("learning")]
        balancing = Phase(
            "balancing",
            data=self.balanced_subset(stream),
            loss=self.balancing_terms,
            epochs=self.options.balancing_epochs,
            rate_factor=self.options.balancing_rate_factor,
            begin=self.keep_unbalanced_network,
        )
        return [Phase("learning"), balancing]

    def balanced_subset(self, stream: TaskStream) -> Source:
        """The exemplars, and as many images of each new class as an old one has."""
        images = stream.stored.source() + stream.source
        order = self.random("balanced subset").permutation(len(images))
        share = np.bincount(stream.stored.labels).max()
        return images.take(order[rank_among_equals(images.labels[order]) < share])

    def keep_unbalanced_network(self) -> None:
        self.unbalanced.take_snapshot()
        self.unbalanced_head.copy_rows(self.head)

    def loss_terms(self, batch: Batch) -> Terms:
        return self.cross_distilled(self.logits(batch), batch)

    def balancing_terms(self, batch: Batch) -> Terms:
        logits = self.logits(batch)
        taught = self.unbalanced_head(self.unbalanced(batch))
        of_new_task = self.distillation(logits, taught, self.learned > self.old)
        return self.cross_distilled(logits, batch) | {"new_task_distillation": of_new_task}

    def cross_distilled(self, logits: Tensor, batch: Batch) -> Terms:
        terms = {"cross_entropy": cross_entropy(masked(logits, self.learned > 0), batch.labels)}
        if not self.first_task:
            terms["distillation"] = self.distillation(logits, self.old_logits(batch), self.old > 0)
        return terms

    def distillation(self, logits: Tensor, taught: Tensor, classes: Tensor) -> Tensor:
        """The sum over the tasks of these classes, each under a softmax of its own."""
        tasks = ops.where(classes, ops.cast(self.first_of_task, "int32"), self.capacity)
        temperature = self.options.distillation_temperature
        now = log_softmax_by_task(logits / temperature, tasks)
        then = log_softmax_by_task(taught / temperature, tasks)
        losses = -ops.sum(ops.where(classes, ops.exp(then) * now, 0.0), axis=1)
        return self.options.distillation_weight * ops.mean(losses)
