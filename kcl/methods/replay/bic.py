"""Bias correction (Wu et al., CVPR 2019)."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

import kcl

_SCHEDULE = kcl.OptimizerConfig("adam", learning_rate=0.05, schedule="cosine")


@dataclass(frozen=True)
class BicOptions(kcl.ExemplarOptions):
    distillation_temperature: float = kcl.option(2.0, "Divides the distilled logits.", above=0)
    correction_share: float = kcl.option(
        0.1,
        "Of an old class's exemplars, the share that fits the correction; 0 turns that off.",
        at_least=0,
        at_most=0.5,
    )
    correction_steps: int = kcl.option(200, "The least steps that fit it.", at_least=1)


class Bic(kcl.WithExemplars):
    """Distils beside exemplars, then fits a scale and a shift of the new classes' logits."""

    options_class = BicOptions
    has_teacher = True
    takes_stored_features = True

    def build_parts(self) -> None:
        super().build_parts()
        old_head = kcl.LinearHead(self.capacity, self.feature_width, seed=self.seed)
        old_head.trainable = False
        self.old_head = self.add_task_layer("old_head", old_head)
        correction = keras.layers.Dense(1, kernel_initializer="ones")  # alpha and beta
        correction.build((None, 1))
        self.correction = self.add_task_layer("correction", correction)

    def variable_groups(self) -> dict[str, kcl.Group]:
        network = [*self.backbone.trainable_variables, *self.head.trainable_variables]
        return {
            "network": self.group_from_options(network),
            "correction": kcl.Group(self.correction.weights, first=_SCHEDULE, later=_SCHEDULE),
        }

    def begin_task(self, stream: kcl.TaskStream) -> None:
        super().begin_task(stream)
        self.old_head.set_weights(self.head.get_weights())

    def phases(self, stream: kcl.TaskStream) -> list[kcl.Phase]:
        images = stream.stored.source() + stream.source
        held_out = self.held_out(images.labels, stream.stored.labels)
        if not held_out.any():
            return [kcl.Phase("learning", groups=["network"])]
        steps_per_epoch = -(-held_out.sum() // self.options.batch_size)
        return [
            kcl.Phase("distilling", images.take(np.flatnonzero(~held_out)), groups=["network"]),
            kcl.Phase(
                "correcting",
                images.take(np.flatnonzero(held_out)),
                loss=self.correction_terms,
                epochs=int(-(-self.options.correction_steps // steps_per_epoch)),
                groups=["correction"],
            ),
        ]

    def held_out(self, labels: np.ndarray, stored_labels: np.ndarray) -> np.ndarray:
        """A mask of equally many images of every class, which leaves each some to learn from."""
        held_out = np.zeros(len(labels), bool)
        if not len(stored_labels):
            return held_out
        each = int(np.ceil(self.options.correction_share * np.bincount(stored_labels).max()))
        order = self.random("held out").permutation(len(labels))
        for label in np.unique(labels):
            rows = order[labels[order] == label]
            held_out[rows[: min(each, len(rows) // 2)]] = True
        has_old_classes = np.isin(labels[held_out], stored_labels).any()
        return held_out & has_old_classes

    def loss_terms(self, batch: kcl.Batch) -> dict[str, Any]:
        logits = self.logits(batch)
        cross_entropy = kcl.cross_entropy(logits, batch.labels)
        if self.first_task:
            return {"cross_entropy": cross_entropy}
        old = self.old > 0
        taught = kcl.masked(self.old_head(self.teacher(batch)), old)
        temperature = self.options.distillation_temperature
        distillation = kcl.distillation(kcl.masked(logits, old), taught, temperature)
        old_share = ops.sum(self.old) / ops.sum(self.learned)
        return {
            "cross_entropy": (1 - old_share) * cross_entropy,
            "distillation": old_share * distillation,
        }

    def correction_terms(self, batch: kcl.Batch) -> dict[str, Any]:
        logits = ops.stop_gradient(self.head(self.features(batch, training=False)))
        corrected = self.correction(logits[..., None])[..., 0]
        logits = ops.where(self.learned > self.old, corrected, logits)
        loss = kcl.cross_entropy(kcl.masked(logits, self.learned > 0), batch.labels)
        return {"corrected_cross_entropy": loss}

    def end_task(self, stream: kcl.TaskStream) -> None:
        """The correction goes into the head, so that prediction and the next task both have it."""
        alpha, beta = (weight.item() for weight in self.correction.get_weights())
        new = self.learned > self.old
        head = self.head
        head.kernel.assign(ops.where(new[:, None], alpha * head.kernel, head.kernel))
        head.bias.assign(ops.where(new, alpha * head.bias + beta, head.bias))
        super().end_task(stream)
