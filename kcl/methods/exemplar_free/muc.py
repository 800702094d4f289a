"""The multi-classifier paradigm, on LwF (Liu et al., ECCV 2020)."""

import itertools
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from keras import ops

from kcl.classifiers.linear import LinearHead
from kcl.errors import InputError
from kcl.methods.phase import Phase
from kcl.methods.shared.old_head import DistillationOptions, WithOldHead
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
from kcl.options.fields import option, redeclared
from kcl.options.methods import (
    NEW_CLASSES_ONLY,
    Defaults,
    MethodOptions,
)
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream

_OUTSIDE = -1  # the label of an image from outside


@dataclass(frozen=True)
class MucOptions(MethodOptions):
    # An update may bring a single class, which has none of its own task to compete with.
    defaults: ClassVar[Defaults] = {"update": {"cross_entropy_classes": "seen"}}
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY

    outside_dataset: str | None = option(
        None, "Images of other classes: whatever --dataset takes, or any folder. Required."
    )
    side_heads: int = option(3, "K: side heads for each task.", at_least=2, at_most=16, fixed=True)
    side_epochs: int | None = option(None, "Passes that train them. Unset, epochs.", at_least=1)
    side_decay_epochs: tuple[int, ...] | None = option(
        None, "decay_epochs, for those passes.", at_least=0
    )
    distillation_temperature: float = redeclared(DistillationOptions, "distillation_temperature")
    cross_entropy_classes: str = option(
        "new",
        "The cross-entropy covers all classes so far, or the task's own.",
        choices=("seen", "new"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.outside_dataset:
            raise InputError(
                "muc needs unlabelled images from outside the benchmark. Name some with "
                "--outside_dataset, such as svhn_cropped or a folder."
            )

    @property
    def outside_images(self) -> str | None:
        return self.outside_dataset


class Muc(WithOldHead):
    """Side heads that agree on a task and disagree elsewhere give the next one more to distil."""

    options_class = MucOptions

    def build_parts(self) -> None:
        super().build_parts()
        side_heads = LinearHead(
            self.capacity,
            self.feature_width,
            rotations=self.options.side_heads,  # so that a class's rows lie together
            seed=int(generator(self.seed, "side heads").integers(2**31)),
        )
        self.side_heads = stored_as("side_heads", side_heads)
        # Masks of the classes of this task, and of the one before.
        self.current = stored_as(
            "current", self.add_weight((self.capacity,), "zeros", trainable=False)
        )
        self.previous = self.add_task_weight("previous", (self.capacity,))
        self.old_share = self.add_task_weight("old_share", ())

    def variable_groups(self) -> dict[str, Group]:
        network = [*self.backbone.trainable_variables, *self.head.trainable_variables]
        side = OptimizerConfig.of(self.options, first_task=False)
        if self.options.side_decay_epochs is not None:
            side = replace(side, decay_epochs=self.options.side_decay_epochs)
        return {
            "network": self.group_from_options(network),
            "side_heads": Group(self.side_heads.trainable_variables, first=side, later=side),
        }

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        self.previous.assign(self.current * self.old)
        self.old_share.assign(1 - 1 / (self.task_index + 1))
        self.current.assign(self.class_mask(stream.classes))

    def phases(self, stream: TaskStream) -> list[Phase]:
        side_heads = Phase(
            "side heads",
            data=self.with_outside_images(stream),
            loss=self.side_terms,
            epochs=self.options.side_epochs,
            groups=["side_heads"],
        )
        return [Phase("learning", groups=["network"]), side_heads]

    def with_outside_images(self, stream: TaskStream) -> Source:
        """The task's images, and as many from outside."""
        assert stream.outside is not None
        order = self.random("outside").permutation(len(stream.outside))
        outside = stream.outside.take(np.resize(order, len(stream.source)))
        return stream.source + replace(outside, labels=np.full(len(outside), _OUTSIDE, np.int32))

    def side_logits(self, features: Tensor, classes: Tensor) -> list[Tensor]:
        """Those of each side head, over the classes that this mask marks."""
        logits = self.side_heads(features)
        count = self.options.side_heads
        return [masked(logits[:, head::count], classes > 0) for head in range(count)]

    def loss_terms(self, batch: Batch) -> Terms:
        features = self.features(batch)
        logits = self.head(features)
        covered = self.current if self.options.cross_entropy_classes == "new" else self.learned
        of_new = cross_entropy(masked(logits, covered > 0), batch.labels)
        if self.first_task:
            return {"cross_entropy": of_new}
        temperature = self.options.distillation_temperature
        old_features = self.teacher(batch)
        now = masked(logits, self.old > 0)
        then = masked(self.old_head(old_features), self.old > 0)
        sides_now = self.side_logits(features, self.previous)
        sides_then = self.side_logits(old_features, self.previous)
        of_sides = sum(
            distillation(student, teacher, temperature)
            for student, teacher in zip(sides_now, sides_then, strict=True)
        )
        return {
            "cross_entropy": (1 - self.old_share) * of_new,
            "distillation": self.old_share * distillation(now, then, temperature),
            "side_distillation": self.old_share * (of_sides / self.options.side_heads),
        }

    def side_terms(self, batch: Batch) -> Terms:
        features = ops.stop_gradient(self.features(batch, training=False))
        heads = self.side_logits(features, self.current)
        outside = batch.labels == _OUTSIDE
        errors = sum(cross_entropies(logits, batch.labels) for logits in heads)
        pairs = itertools.combinations(map(ops.softmax, heads), 2)
        gaps = sum(ops.sum(ops.abs(first - second), axis=1) for first, second in pairs)
        return {
            "side_cross_entropy": mean_where(~outside, errors),
            "discrepancy": -mean_where(outside, gaps) / ops.sum(self.current),
        }
