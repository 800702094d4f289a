"""Always be dreaming (Smith et al., ICCV 2021)."""

import numpy as np
from keras import ops

from kcl.backend.tracing import recording_inputs
from kcl.encoders.batch_norm import batch_norms
from kcl.errors import InputError
from kcl.methods.phase import Phase
from kcl.methods.shared.inversion import LATENT_WIDTH, build_generator, roughness, statistics_gap
from kcl.methods.shared.old_head import WithOldHead
from kcl.nn.losses import Tensor, Terms, cross_entropies, cross_entropy, masked
from kcl.nn.optimization import Group, OptimizerConfig
from kcl.options.baselines import AbdOptions
from kcl.pipelines.randomness import Noise
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream

_CONTENT_TEMPERATURE, _STATISTICS_WEIGHT, _ROUGHNESS_WEIGHT = 1000, 50, 1e-3
_ADAM = OptimizerConfig("adam", 1e-3)
_SAMPLED_IMAGES = 100


class Abd(WithOldHead):
    """Replays dreamed images, in losses that cannot profit from telling them from real ones."""

    options_class = AbdOptions
    takes_stored_features = False

    def build_parts(self) -> None:
        super().build_parts()
        format = self.image_encoder.format
        if not batch_norms(self.backbone) or min(format.height, format.width) < 3:
            raise InputError(
                "abd needs BatchNormalization layers and images of 3 pixels or more, which the "
                f"backbone {self.image_encoder.name!r} lacks. Choose another, such as resnet18."
            )
        generator = build_generator(format, self.options.generator_width)
        self.generator = self.add_task_layer("generator", generator)
        self.add_task_weight("current", (self.capacity,))
        self.add_task_weight("pixel_moments", (2, format.channels))

    def variable_groups(self) -> dict[str, Group]:
        network = [*self.backbone.trainable_variables, *self.head.trainable_variables]
        return {
            "network": self.group_from_options(network),
            "generator": Group(self.generator.trainable_variables, _ADAM, _ADAM),
        }

    def noise(self) -> dict[str, Noise]:
        return {"latent": Noise((self.options.batch_size, LATENT_WIDTH), "normal")}

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        self.fill_task_weight("current", self.class_mask(stream.classes))
        rows = np.linspace(0, len(stream.source) - 1, _SAMPLED_IMAGES).astype(int)
        pixels = stream.source.read(rows).reshape(-1, stream.source.format.channels)
        self.fill_task_weight("pixel_moments", np.array([pixels.mean(axis=0), pixels.std(axis=0)]))

    def phases(self, stream: TaskStream) -> list[Phase]:
        learning, steps = Phase("learning", groups=["network"]), self.options.generator_steps
        if self.first_task:
            return [learning]
        return [
            Phase("dreaming", None, self.dream_terms, steps=steps, groups=["generator"]),
            learning,
        ]

    def dream(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Standardised images, and the same as pixels with the task's mean and deviation."""
        images = ops.cast(self.generator(batch.noise["latent"], training=True), "float32")
        moments = self.task_weights["pixel_moments"]
        return images, moments[0] + moments[1] * images

    def dream_terms(self, batch: Batch) -> Terms:
        images, pixels = self.dream(batch)
        with recording_inputs(batch_norms(self.backbone)) as inputs:
            logits = self.old_head(self.image_encoder.inference_features(pixels))
        logits, old = masked(logits, self.old > 0), ops.maximum(ops.sum(self.old), 2.0)
        shares = ops.mean(ops.softmax(logits), axis=0)
        return {
            "content": cross_entropy(logits / _CONTENT_TEMPERATURE, ops.argmax(logits, axis=1)),
            "diversity": 1 + ops.sum(shares * ops.log(shares + 1e-12)) / ops.log(old),
            "statistics": _STATISTICS_WEIGHT * statistics_gap(inputs),
            "roughness": _ROUGHNESS_WEIGHT * roughness(images),
        }

    def loss_terms(self, batch: Batch) -> Terms:
        current, real = self.task_weights["current"], ops.size(batch.labels)
        if self.first_task:
            logits = masked(self.head(self.features(batch)), current > 0)
            return {"cross_entropy": cross_entropy(logits, batch.labels)}
        dreamed = ops.stop_gradient(self.dream(batch)[1][:real])
        images = ops.concatenate([ops.cast(batch.images, "float32"), dreamed])
        features, taught = self.features(images), self.old_logits(images)
        dreamed_labels = ops.argmax(masked(taught[real:], self.old > 0), axis=1)
        old_share = ops.sum(self.old) / ops.sum(self.old + current)
        local = cross_entropy(masked(self.head(features[:real]), current > 0), batch.labels)
        logits = masked(self.head(ops.stop_gradient(features)), self.learned > 0)
        errors = cross_entropies(logits, ops.concatenate([batch.labels, dreamed_labels]))
        balanced = (1 - old_share) * ops.mean(errors[:real]) + old_share * ops.mean(errors[real:])
        gaps = ops.mean(ops.square(self.old_head(features) - taught), axis=0)
        drift = ops.sum(self.old * gaps) / ops.sum(self.old)
        return {
            "cross_entropy": (1 - old_share) * local,
            "head_cross_entropy": balanced / 2,
            "distillation": self.options.distillation_weight * drift,
        }
