"""Semantic drift compensation, on an embedding network (Yu et al., CVPR 2020)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from keras import ops
from scipy import special

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.nearest_prototype import NearestPrototype
from kcl.classifiers.statistics import unit_length
from kcl.methods.finetune import Finetune
from kcl.methods.phase import Phase
from kcl.nn.losses import (
    Tensor,
    Terms,
    distances,
    mean_where,
    same_row,
    unit_rows,
)
from kcl.options.fields import option, redeclared
from kcl.options.methods import NEW_CLASSES_ONLY, WITHOUT_HEAD, Defaults, MethodOptions
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.reading import arrays_in_order
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class SdcOptions(MethodOptions):
    defaults: ClassVar[Defaults] = {"online": {"optimizer": "adam", "learning_rate": 1e-3}}
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY

    protocol: str = redeclared(MethodOptions, "protocol", "offline")
    classifier: str = redeclared(
        MethodOptions, "classifier", "prototypes", choices=("prototypes", *WITHOUT_HEAD)
    )
    images_per_class: int = option(
        8, "In a batch, after the first task; at most half of it.", at_least=2
    )
    triplet_margin: float = option(
        0.2, "By how much another class's image should lie further off.", at_least=0, tuned=True
    )
    embedding_distillation_weight: float = option(
        0.05, "gamma: weight of the distance to the previous embeddings.", at_least=0, tuned=True
    )
    drift_radius: float = option(
        0.2, "sigma: how near to a prototype an embedding must lie to move it.", above=0
    )


def triplet_loss(embeddings: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The mean over every anchor, with every other row of its class and every row of another."""
    distance = distances(embeddings, embeddings)
    alike = labels[:, None] == labels[None]
    triplets = (alike & ~same_row(alike))[:, :, None] & ~alike[:, None, :]
    return mean_where(triplets, ops.relu(distance[:, :, None] - distance[:, None, :] + margin))


def drift_at(prototypes: np.ndarray, then: np.ndarray, now: np.ndarray, sigma: float) -> np.ndarray:
    """For each prototype, the mean move of the embeddings that lay near it."""
    squared = (then**2).sum(axis=1) - 2 * prototypes @ then.T  # less a constant for each row
    return special.softmax(-squared / (2 * sigma**2), axis=1) @ (now - then)


class Sdc(Finetune):
    """After a first task of cross-entropy, triplets train the features and prototypes follow."""

    options_class = SdcOptions
    has_teacher = True
    relearns_known_images = False

    def build_parts(self) -> None:
        super().build_parts()
        self.prototypes = NearestPrototype(self.capacity, self.feature_width)

    def make_classifier(self) -> Classifier:
        own = self.options.classifier == "prototypes"
        return self.prototypes if own else super().make_classifier()

    def epochs(self, first_task: bool) -> int:
        return 0 if self.image_encoder.frozen else super().epochs(first_task)

    def phases(self, stream: TaskStream) -> list[Phase]:
        if self.first_task:
            return [Phase("learning")]
        run = min(self.options.images_per_class, self.options.batch_size // 2)
        return [Phase("embedding", loss=self.embedding_terms, images_per_class=run)]

    def embedding_terms(self, batch: Batch) -> Terms:
        now = unit_rows(self.features(batch))
        then = unit_rows(self.teacher(batch))
        weight = self.options.embedding_distillation_weight
        return {
            "triplet": triplet_loss(now, batch.labels, self.options.triplet_margin),
            "distillation": weight / 2 * ops.sum(ops.square(now - then)),
        }

    def prepare_prediction(self, source: Source) -> None:
        if not (self.first_task or self.image_encoder.frozen):
            self.compensate_drift(source)
        super().prepare_prediction(source)

    def compensate_drift(self, source: Source) -> None:
        """Moves each old prototype as the task's embeddings near it have moved."""
        old_features = [
            self._traced_teacher(ops.cast(images, "float32"))
            for images, _ in arrays_in_order(source)
        ]
        then = unit_length(np.concatenate(old_features))
        now = unit_length(self.embed_now(source))
        drift = drift_at(self.prototypes.means.numpy(), then, now, self.options.drift_radius)
        present = self.prototypes.sizes.numpy() > 0
        self.prototypes.means.assign_add(drift * present[:, None])

    @cached_property
    def _traced_teacher(self) -> Any:
        return self.image_encoder.traced(self.teacher, self.image_encoder.images_spec)
