"""What NAPA-VQ and PASS share: rotation labels, feature distillation and prototypes."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from keras import ops

from kcl.classifiers.statistics import ClassSums
from kcl.errors import InputError
from kcl.methods.base import Method
from kcl.methods.shared.prototypes import PrototypeOptions, Prototypes, choose_among
from kcl.nn.losses import Tensor, Terms, norm
from kcl.options.fields import option
from kcl.options.methods import Defaults
from kcl.pipelines.randomness import Noise
from kcl.pipelines.streams.batch import Batch, Part
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class RehearsalOptions(PrototypeOptions):
    defaults: ClassVar[Defaults] = {
        "offline": {"drop_short_batch": True},
        "update": {"rotation_labels": False},  # a pretrained backbone was not taught to see them
    }

    rotation_labels: bool = option(
        True, "Train on four quarter-turns of each image, as four classes.", fixed=True
    )


def rotate(images: Tensor, labels: Tensor, rotations: int) -> tuple[Tensor, Tensor]:
    """Row `rotations * i + r` is image i after r quarter-turns to the left, under a new label."""
    if rotations == 1:
        return images, labels
    views = [images]
    while len(views) < rotations:
        views.append(ops.flip(ops.transpose(views[-1], (0, 2, 1, 3)), axis=1))
    rows = ops.reshape(ops.concatenate(views, axis=1), (-1, *images.shape[1:]))
    new_labels = labels[:, None] * rotations + ops.arange(rotations, dtype="int32")
    return rows, ops.reshape(new_labels, (-1,))


class PrototypeRehearsal(Method):
    """A subclass makes `head` and `prototypes`, and supplies `feature_terms`."""

    has_teacher = True
    prototypes: Prototypes

    @property
    def rotations(self) -> int:
        return 4 if self.options.rotation_labels else 1

    def build_parts(self) -> None:
        self.takes_stored_features = not self.options.rotation_labels
        height, width = self.backbone.input_shape[1:3]
        if self.options.rotation_labels and height != width:
            raise InputError(
                f"Rotation labels need square images, and these are {height} by {width}. "
                "Set image_size, or turn rotation_labels off."
            )

    def noise(self) -> dict[str, Noise]:
        rows = self.options.batch_size
        return {"class": Noise((rows,)), "offset": Noise((rows, self.feature_width), "normal")}

    def loss_terms(self, batch: Batch) -> Terms:
        images, labels = rotate(batch.images, batch.labels, self.rotations)
        rows = Part(images, labels, batch.features)
        features = self.features(rows)
        terms = self.feature_terms(features, labels, batch.noise)
        if self.first_task:
            return terms
        # One norm over the whole batch, neither squared nor averaged.
        drift = norm(features - self.teacher(rows))
        return terms | {"distillation": self.options.feature_distillation_weight * drift}

    def present_labels(self) -> Tensor:
        return ops.repeat(self.learned > 0, self.rotations)

    def draw_old_classes(self, noise: dict[str, Tensor]) -> Tensor:
        return choose_among(self.old > 0, noise["class"])

    def feature_sums(self, stream: TaskStream, purpose: str) -> tuple[ClassSums, ClassSums]:
        """Of the features and of their squares, from one augmented pass in inference mode."""
        encoder = self.image_encoder
        rotations = self.prototypes.rotations
        if rotations == 1 and stream.augmentation == "none":  # these features may be cached
            embedded = encoder.embed_batches(stream.source)
        else:
            turned = functools.partial(rotate, rotations=rotations)
            embedded = encoder.embed_augmented(stream, purpose, turned)
        sums = ClassSums.none(self.prototypes.rows, self.feature_width)
        squares = ClassSums.none(self.prototypes.rows, self.feature_width)
        for features, labels in embedded:
            sums.add(features, labels)
            squares.add(features.astype(np.float64) ** 2, labels)
        return sums, squares

    def end_task(self, stream: TaskStream) -> None:
        sums, squares = self.feature_sums(stream, "prototypes")
        self.prototypes.include(sums)
        if self.first_task:
            self.prototypes.measure_radius(sums, squares)
