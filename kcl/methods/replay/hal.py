"""Hindsight anchor learning (Chaudhry et al., AAAI 2021)."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

from kcl.backend import graph
from kcl.backend.gradients import value_and_gradient
from kcl.encoders.backbones import to_pixels
from kcl.methods.base import Method
from kcl.nn.losses import Tensor, Terms, cross_entropy
from kcl.nn.optimization import Gradients
from kcl.nn.stored_names import stored_as
from kcl.options.baselines import HalOptions
from kcl.pipelines.randomness import generator
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


class Hal(Method):
    """Replay that also holds the outputs steady at learned inputs which forgetting hits hardest.

    These anchors lie in the space of standardised images, whose scale the step size is meant for.
    """

    options_class = HalOptions
    reads_replay_apart = False

    def build_parts(self) -> None:
        super().build_parts()
        shape = self.options.max_anchors, *self.backbone.input_shape[1:]
        self.anchors = stored_as("anchors", self.add_weight(shape, "zeros", trainable=False))
        unused = keras.initializers.Constant(-1)
        self.anchor_labels = stored_as(
            "anchor_labels", self.add_weight(shape[:1], unused, "int32", trainable=False)
        )
        self.add_task_weight("feature_mean", (self.feature_width,))

    def loss_terms(self, batch: Batch) -> Terms:
        features, decay = self.features(batch), self.options.feature_mean_decay
        mean = self.task_weights["feature_mean"]
        mean.assign(decay * mean + (1 - decay) * ops.mean(features[: batch.stream_rows], axis=0))
        return {"cross_entropy": cross_entropy(self.training_logits(features), batch.labels)}

    def update(self, batch: Batch) -> Terms:
        terms, gradients = self.gradients(lambda: self.loss_terms(batch))
        if not self.first_task:
            in_use = self.anchors[self.anchor_labels >= 0]
            anchors = to_pixels(self.backbone, in_use)
            ahead = self.logits_under(self.after_a_step(gradients, self.rate), anchors)
            drift, more = self.gradients(lambda: self.drift_terms(anchors, ahead))
            terms, gradients = terms | drift, keras.tree.map_structure(_sum, gradients, more)
        self.descend(gradients)
        return terms

    def drift_terms(self, anchors: Tensor, ahead: Tensor) -> Terms:
        squares = ops.square(ops.stop_gradient(ahead) - self.inference_logits(anchors))
        drift = ops.mean(ops.sum(squares, axis=1)) / ops.sum(self.active)
        return {"anchor_drift": self.options.anchor_weight * drift}

    @property
    def rate(self) -> Tensor:
        return self.groups["network"].optimizer(self.first_task).learning_rate

    def after_a_step(self, gradients: Gradients, rate: Tensor) -> list[Tensor]:
        pairs = zip(self.trainable_variables, gradients["network"], strict=True)
        return [variable - (0.0 if g is None else rate * g) for variable, g in pairs]

    def logits_under(self, weights: Sequence[Tensor], images: Tensor) -> Tensor:
        with keras.StatelessScope(list(zip(self.trainable_variables, weights, strict=True))):
            return self.inference_logits(images)

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        self.fill_task_weight("feature_mean", np.zeros(0))

    def end_task(self, stream: TaskStream) -> None:
        stored, random = stream.stored, generator(self.seed, "anchors", stream.task)
        slots = random.permutation(len(stored))[: self.options.replay_batch_size]
        classes = stream.classes[-self.options.max_anchors :]
        starts = random.random((len(classes), *stored.format.shape), np.float32)
        replayed = stored.images[slots].astype(np.float32), stored.labels[slots]
        anchors = self._traced_anchors(*replayed, starts, classes, self.rate.numpy())
        for table, new in ((self.anchors, anchors), (self.anchor_labels, classes)):
            table.assign(np.concatenate([table.numpy()[len(classes) :], new]))

    def learn_anchors(
        self, images: Tensor, labels: Tensor, starts: Tensor, classes: Tensor, rate: Tensor
    ) -> Tensor:
        """Inputs that the network gets right, and would get wrong after a step on old images."""
        _, gradients = self.gradients(
            lambda: {"loss": cross_entropy(self.inference_logits(images), labels)}
        )
        forgetful, count = (
            self.after_a_step(gradients, rate),
            ops.cast(ops.size(classes), "float32"),
        )

        def loss(anchors: Tensor) -> Tensor:
            pixels = to_pixels(self.backbone, anchors)
            features = self.image_encoder.inference_features(pixels)
            now = cross_entropy(self.training_logits(features), classes)
            later = cross_entropy(self.logits_under(forgetful, pixels), classes)
            off_mean = ops.sum(ops.square(features - self.task_weights["feature_mean"]))
            return count * (now - later) + self.options.anchor_feature_weight * off_mean

        def step(_: Tensor, anchors: Tensor) -> Tensor:
            return anchors - rate * value_and_gradient(lambda: loss(anchors), [anchors])[1][0]

        return ops.fori_loop(0, self.options.anchor_steps, step, starts)

    @cached_property
    def _traced_anchors(self) -> Any:
        pair = self.image_encoder.images_spec, graph.Spec([None], "int32")
        return self.image_encoder.traced(self.learn_anchors, *pair, *pair, graph.Spec([]))

    def forget(self, label: int) -> None:
        super().forget(label)
        forgotten = self.anchor_labels.numpy() == label
        self.anchors.assign(self.anchors.numpy() * ~forgotten[:, None, None, None])
        self.anchor_labels.assign(np.where(forgotten, -1, self.anchor_labels.numpy()))


def _sum(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return first if second is None else first + second
