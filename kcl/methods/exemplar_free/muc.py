"""The multi-classifier paradigm, on LwF (Liu et al., ECCV 2020)."""

import itertools
from dataclasses import replace

import numpy as np
from keras import ops

from kcl.classifiers.linear import LinearHead
from kcl.methods.phase import Phase
from kcl.methods.shared.old_head import WithOldHead
from kcl.nn.losses import (
    Tensor,
    Terms,
    cross_entropies,
    cross_entropy,
    distillation,
    masked,
    mean_where,
)
from kcl.nn.optimization import Group, OptimizerConfig
from kcl.nn.stored_names import stored_as
from kcl.options.baselines import MucOptions
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream

_OUTSIDE = -1  # the label of an image from outside


class Muc(WithOldHead):
    """Side heads that agree on a task and disagree elsewhere give the next one more to distil."""

    options_class = MucOptions

    def build_parts(self) -> None:
        super().build_parts()
        # The side heads' rows for a class lie together, as those of its rotations would.
        shape = self.capacity, self.options.side_heads, self.feature_width
        seed = int(generator(self.seed, "side heads").integers(2**31))
        self.side_heads = stored_as("side_heads", LinearHead(*shape, seed))
        self.current = stored_as(
            "current", self.add_weight((self.capacity,), "zeros", trainable=False)
        )
        self.add_task_weight("previous", (self.capacity,))
        self.add_task_weight("old_share", ())

    def variable_groups(self) -> dict[str, Group]:
        network = [*self.backbone.trainable_variables, *self.head.trainable_variables]
        side = OptimizerConfig.of(self.options, first_task=False)
        if self.options.side_decay_epochs is not None:
            side = replace(side, decay_epochs=self.options.side_decay_epochs)
        return {
            "network": self.group_from_options(network),
            "side_heads": Group(self.side_heads.trainable_variables, side, side),
        }

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        self.task_weights["previous"].assign(self.current * self.old)
        self.task_weights["old_share"].assign(1 - 1 / self.tasks_begun)
        self.current.assign(self.class_mask(stream.classes))

    def phases(self, stream: TaskStream) -> list[Phase]:
        images, epochs = self.with_outside_images(stream), self.options.side_epochs
        return [
            Phase("learning", groups=["network"]),
            Phase("side heads", images, self.side_terms, epochs=epochs, groups=["side_heads"]),
        ]

    def with_outside_images(self, stream: TaskStream) -> Source:
        """The task's images, and as many from outside."""
        assert stream.outside is not None
        order = generator(self.seed, "outside", stream.task).permutation(len(stream.outside))
        outside = stream.outside.take(np.resize(order, len(stream.source)))
        return stream.source + replace(outside, labels=np.full(len(outside), _OUTSIDE, np.int32))

    def side_logits(self, features: Tensor, classes: Tensor) -> list[Tensor]:
        logits, count = self.side_heads(features), self.options.side_heads
        return [masked(logits[:, head::count], classes > 0) for head in range(count)]

    def loss_terms(self, batch: Batch) -> Terms:
        features, share = self.features(batch), self.task_weights["old_share"]
        logits, temperature = self.head(features), self.options.distillation_temperature
        covered = self.current if self.options.cross_entropy_classes == "new" else self.learned
        of_new = cross_entropy(masked(logits, covered > 0), batch.labels)
        if self.first_task:
            return {"cross_entropy": of_new}
        old_features, previous = self.teacher(batch), self.task_weights["previous"]
        now, then = (masked(each, self.old > 0) for each in (logits, self.old_head(old_features)))
        sides = zip(*(self.side_logits(f, previous) for f in (features, old_features)), strict=True)
        of_sides = sum(distillation(a, b, temperature) for a, b in sides) / self.options.side_heads
        return {
            "cross_entropy": (1 - share) * of_new,
            "distillation": share * distillation(now, then, temperature),
            "side_distillation": share * of_sides,
        }

    def side_terms(self, batch: Batch) -> Terms:
        features = ops.stop_gradient(self.image_encoder.features(batch, self.image_encoder.embed))
        heads, outside = self.side_logits(features, self.current), batch.labels == _OUTSIDE
        errors = sum(cross_entropies(logits, batch.labels) for logits in heads)
        pairs = itertools.combinations(map(ops.softmax, heads), 2)
        gaps = sum(ops.sum(ops.abs(first - second), axis=1) for first, second in pairs)
        return {
            "side_cross_entropy": mean_where(~outside, errors),
            "discrepancy": -mean_where(outside, gaps) / ops.sum(self.current),
        }
