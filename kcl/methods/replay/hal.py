"""Hindsight anchor learning (Chaudhry et al., AAAI 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from kcl.backend import graph
from kcl.backend.gradients import value_and_gradient
from kcl.encoders.backbones import to_pixels
from kcl.methods.base import Method
from kcl.nn.losses import Tensor, Terms, cross_entropy
from kcl.nn.stored_names import stored_as
from kcl.options.fields import option
from kcl.options.methods import ReplayOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class HalOptions(ReplayOptions):
    runs_on_replicas: ClassVar[bool] = False
    compiles: ClassVar[bool] = False

    anchor_weight: float = option(0.1, "lambda: weight of the drift at the anchors.", at_least=0)
    feature_mean_decay: float = option(
        0.5, "beta: decay of the task's running mean feature.", at_least=0, below=1
    )
    anchor_feature_weight: float = option(
        0.1, "gamma: pulls an anchor's feature to that mean.", at_least=0
    )
    anchor_steps: int = option(100, "Gradient steps that make an anchor.", at_least=1)
    max_anchors: int = option(
        200, "One for each class of each task; then the oldest go.", at_least=1, fixed=True
    )


class Hal(Method):
    """Replay that also holds the outputs steady at learned inputs which forgetting hits hardest.

    These anchors lie in the space of standardised images, whose scale the step size is meant for.
    """

    options_class = HalOptions
    reads_replay_apart = False

    def build_parts(self) -> None:
        super().build_parts()
        count = self.options.max_anchors
        anchors = self.add_weight((count, *self.backbone.input_shape[1:]), "zeros", trainable=False)
        unused = keras.initializers.Constant(-1)
        labels = self.add_weight((count,), unused, "int64", trainable=False)
        self.anchors = stored_as("anchors", anchors)
        self.anchor_labels = stored_as("anchor_labels", labels)
        self.feature_mean = self.add_task_weight("feature_mean", (self.feature_width,))

    def loss_terms(self, batch: Batch) -> Terms:
        features = self.features(batch)
        decay = self.options.feature_mean_decay
        batch_mean = ops.mean(features[: batch.stream_rows], axis=0)
        self.feature_mean.assign(decay * self.feature_mean + (1 - decay) * batch_mean)
        return {"cross_entropy": cross_entropy(self.training_logits(features), batch.labels)}

    def update(self, batch: Batch) -> Terms:
        terms, gradients = self.gradients(lambda: self.loss_terms(batch))
        if not self.first_task:
            anchors = to_pixels(self.backbone, self.anchors[self.anchor_labels >= 0])
            with self.virtual_step(gradients):
                ahead = self.logits(anchors, training=False)
            drift, drift_gradients = self.gradients(lambda: self.drift_terms(anchors, ahead))
            terms |= drift
            gradients = list(map(_sum, gradients, drift_gradients))
        self.descend(gradients)
        return terms

    def drift_terms(self, anchors: Tensor, ahead: Tensor) -> Terms:
        squares = ops.square(ops.stop_gradient(ahead) - self.logits(anchors, training=False))
        drift = ops.mean(ops.sum(squares, axis=1)) / ops.sum(self.active)
        return {"anchor_drift": self.options.anchor_weight * drift}

    def end_task(self, stream: TaskStream) -> None:
        """Each of the task's classes gets an anchor, in place of the oldest."""
        memory = stream.stored
        random = self.random("anchors")
        slots = random.permutation(len(memory))[: self.options.replay_batch_size]
        classes = stream.classes[-self.options.max_anchors :]
        starts = random.random((len(classes), *memory.format.shape), np.float32)
        images = memory.images[slots].astype(np.float32)
        anchors = self._traced_anchors(
            images, memory.labels[slots], starts, classes, self.optimizer.learning_rate.numpy()
        )
        for table, new in ((self.anchors, anchors), (self.anchor_labels, classes)):
            table.assign(np.concatenate([table.numpy()[len(classes) :], new]))

    def learn_anchors(
        self, images: Tensor, labels: Tensor, starts: Tensor, classes: Tensor, rate: Tensor
    ) -> Tensor:
        """Inputs that the network gets right, and would get wrong after a step on old images."""
        _, gradients = self.gradients(
            lambda: {"loss": cross_entropy(self.logits(images, training=False), labels)}
        )
        forgetful = self.virtual_step(gradients, rate)
        count = ops.cast(ops.size(classes), "float32")

        def loss(anchors: Tensor) -> Tensor:
            pixels = to_pixels(self.backbone, anchors)
            features = self.features(pixels, training=False)
            now = cross_entropy(self.training_logits(features), classes)
            with forgetful:
                later = cross_entropy(self.logits(pixels, training=False), classes)
            off_mean = ops.sum(ops.square(features - self.feature_mean))
            return count * (now - later) + self.options.anchor_feature_weight * off_mean

        def step(_: Tensor, anchors: Tensor) -> Tensor:
            _, [gradient] = value_and_gradient(lambda: loss(anchors), [anchors])
            return anchors - rate * gradient

        return ops.fori_loop(0, self.options.anchor_steps, step, starts)

    @cached_property
    def _traced_anchors(self) -> Any:
        images = self.image_encoder.images_spec
        labels = graph.Spec([None], "int32")
        rate = graph.Spec([])
        return self.image_encoder.traced(self.learn_anchors, images, labels, images, labels, rate)

    def forget(self, labels: Sequence[int]) -> None:
        super().forget(labels)
        forgotten = np.isin(self.anchor_labels.numpy(), labels)
        self.anchors.assign(self.anchors.numpy() * ~forgotten[:, None, None, None])
        self.anchor_labels.assign(np.where(forgotten, -1, self.anchor_labels.numpy()))


def _sum(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return first if second is None else first + second
