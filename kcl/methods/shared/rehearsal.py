"""What NAPA-VQ and PASS share: rotation labels, feature distillation and prototypes."""

from keras import ops

from kcl.errors import InputError
from kcl.methods.base import Method
from kcl.methods.shared.prototypes import Moments, Prototypes, choose_among
from kcl.nn.losses import Tensor, Terms, norm
from kcl.pipelines.randomness import Noise
from kcl.pipelines.streams.batch import Batch, Part
from kcl.pipelines.streams.task_stream import TaskStream


def rotate(images: Tensor, labels: Tensor, rotations: int) -> tuple[Tensor, Tensor]:
    """Row `rotations * i + r` is image i after r quarter-turns to the left, under a new label."""
    if rotations == 1:
        return images, labels
    views = [images]
    while len(views) < rotations:
        views.append(ops.flip(ops.transpose(views[-1], (0, 2, 1, 3)), axis=1))
    rows = ops.reshape(ops.stack(views, axis=1), (-1, *images.shape[1:]))
    return rows, ops.reshape(
        labels[:, None] * rotations + ops.arange(rotations, dtype="int32"), (-1,)
    )


class ExemplarFree(Method):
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
        rotating = self.options.rotation_labels
        rows = Part(*rotate(batch.images, batch.labels, self.rotations)) if rotating else batch
        features = self.features(rows)
        terms = self.feature_terms(features, rows.labels, batch.noise)
        if self.first_task:
            return terms
        # One norm over the whole batch, neither squared nor averaged.
        drift = norm(features - self.teacher(rows))
        return terms | {"distillation": self.options.feature_distillation_weight * drift}

    def present_labels(self) -> Tensor:
        return ops.repeat(self.learned > 0, self.rotations)

    def draw_old_classes(self, noise: dict[str, Tensor]) -> Tensor:
        return choose_among(self.old > 0, noise["class"])

    def moments(self, stream: TaskStream, purpose: str) -> Moments:
        """One augmented pass over the task, with the backbone in inference mode."""
        rotations = self.prototypes.rotations
        if rotations == 1 and stream.augmentation == "none":  # these features may be cached
            plain = self.image_encoder.embed_batches(stream.source)
            return Moments.of(plain, self.prototypes.rows, self.feature_width)
        own = stream.one_pass(purpose, augmented=True, shard=self.image_encoder.workers.shard)
        embedded = self.image_encoder.embed_in_turn(rotate(x, y, rotations) for x, y in own)
        return Moments.of(embedded, self.prototypes.rows, self.feature_width)

    def end_task(self, stream: TaskStream) -> None:
        moments = self.moments(stream, "prototypes")
        self.prototypes.include(moments)
        if self.first_task:
            self.prototypes.measure_radius(moments)
