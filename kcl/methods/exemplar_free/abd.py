"""Always be dreaming (Smith et al., ICCV 2021)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import keras
import numpy as np
from keras import layers, ops

from kcl.backend.tracing import recording_inputs
from kcl.encoders.batch_norm import batch_norms
from kcl.errors import InputError
from kcl.methods.phase import Phase
from kcl.methods.shared.old_head import DistillationOptions, WithOldHead
from kcl.methods.variables import fill
from kcl.nn.losses import Tensor, Terms, cross_entropies, cross_entropy, masked
from kcl.nn.optimization import Group, OptimizerConfig
from kcl.options.fields import option, redeclared
from kcl.options.methods import NEW_CLASSES_ONLY, MethodOptions
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.randomness import Noise
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream

_LATENT_WIDTH = 1000
_CONTENT_TEMPERATURE = 1000
_STATISTICS_WEIGHT = 50
_ROUGHNESS_WEIGHT = 1e-3
_ADAM = OptimizerConfig("adam", learning_rate=1e-3)
_SAMPLED_IMAGES = 100


@dataclass(frozen=True)
class AbdOptions(MethodOptions):
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY
    runs_on_replicas: ClassVar[bool] = False

    generator_steps: int = option(
        150, "Steps that fit the generator before each later task.", at_least=1, at_most=10**6
    )
    generator_width: int = option(64, "The generator's first filters.", at_least=1, at_most=1024)
    distillation_weight: float = redeclared(DistillationOptions, "distillation_weight", 0.1)


def build_generator(format: ImageFormat, width: int) -> keras.Model:
    """From normal noise to standardised images. It starts from a map of at most 8 by 8."""
    sides = (format.height, format.width)
    doublings = max(2, math.ceil(math.log2(max(sides) / 8)))
    start = [math.ceil(side / 2**doublings) for side in sides]
    noise = keras.Input((_LATENT_WIDTH,))
    x = layers.Reshape((*start, width))(layers.Dense(math.prod(start) * width)(noise))
    x = layers.BatchNormalization()(x)
    for filters in [width] * (doublings - 1) + [math.ceil(width / 2)]:
        x = layers.Conv2D(filters, 3, padding="same")(layers.UpSampling2D()(x))
        x = layers.LeakyReLU(0.2)(layers.BatchNormalization()(x))
    x = layers.Conv2D(format.channels, 3, padding="same", activation="tanh")(x)
    images = layers.BatchNormalization(center=False, scale=False)(x[:, : sides[0], : sides[1]])
    return keras.Model(noise, images)


def statistics_gap(inputs: Sequence[tuple[Any, Tensor]]) -> Tensor:
    """KL from each BatchNorm's stored Gaussian to the batch's, as a mean of the layers' means."""
    gaps = []
    for layer, values in inputs:
        axes = [axis for axis in range(values.ndim) if axis != layer.axis % values.ndim]
        mean, variance = ops.moments(ops.cast(values, "float32"), axes)
        variance += 1e-8
        stored = layer.moving_variance + 1e-8
        mismatch = (stored + ops.square(layer.moving_mean - mean)) / variance
        gaps.append(ops.mean(ops.log(variance / stored) + mismatch - 1) / 2)
    return sum(gaps) / len(gaps)


def roughness(images: Tensor) -> Tensor:
    """The mean squared difference to a 5x5 Gaussian blur of deviation 1."""
    taps = np.exp(-(np.arange(-2, 3) ** 2) / 2)
    kernel = np.outer(taps, taps)[:, :, None, None] / taps.sum() ** 2
    padded = ops.pad(images, [[0, 0], [2, 2], [2, 2], [0, 0]], "reflect")
    blurred = ops.depthwise_conv(padded, kernel.repeat(images.shape[-1], 2).astype(np.float32))
    return ops.mean(ops.square(images - blurred))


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
        network = build_generator(format, self.options.generator_width)
        self.generator = self.add_task_layer("generator", network)
        self.current = self.add_task_weight("current", (self.capacity,))
        self.pixel_moments = self.add_task_weight("pixel_moments", (2, format.channels))

    def variable_groups(self) -> dict[str, Group]:
        network = [*self.backbone.trainable_variables, *self.head.trainable_variables]
        return {
            "network": self.group_from_options(network),
            "generator": Group(self.generator.trainable_variables, first=_ADAM, later=_ADAM),
        }

    def noise(self) -> dict[str, Noise]:
        return {"latent": Noise((self.options.batch_size, _LATENT_WIDTH), "normal")}

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        fill(self.current, self.class_mask(stream.classes))
        rows = np.linspace(0, len(stream.source) - 1, _SAMPLED_IMAGES).astype(int)
        pixels = stream.source.read(rows).reshape(-1, stream.source.format.channels)
        fill(self.pixel_moments, np.array([pixels.mean(axis=0), pixels.std(axis=0)]))

    def phases(self, stream: TaskStream) -> list[Phase]:
        learning = Phase("learning", groups=["network"])
        if self.first_task:
            return [learning]
        dreaming = Phase(
            "dreaming",
            loss=self.dream_terms,
            steps=self.options.generator_steps,
            groups=["generator"],
        )
        return [dreaming, learning]

    def dream(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Standardised images, and the same as pixels with the task's mean and deviation."""
        images = ops.cast(self.generator(batch.noise["latent"], training=True), "float32")
        return images, self.pixel_moments[0] + self.pixel_moments[1] * images

    def dream_terms(self, batch: Batch) -> Terms:
        """The backbone is still as the last task left it."""
        images, pixels = self.dream(batch)
        with recording_inputs(batch_norms(self.backbone)) as inputs:
            logits = self.old_head(self.features(pixels, training=False))
        logits = masked(logits, self.old > 0)
        old_classes = ops.maximum(ops.sum(self.old), 2.0)
        shares = ops.mean(ops.softmax(logits), axis=0)
        return {
            "content": cross_entropy(logits / _CONTENT_TEMPERATURE, ops.argmax(logits, axis=1)),
            "diversity": 1 + ops.sum(shares * ops.log(shares + 1e-12)) / ops.log(old_classes),
            "statistics": _STATISTICS_WEIGHT * statistics_gap(inputs),
            "roughness": _ROUGHNESS_WEIGHT * roughness(images),
        }

    def loss_terms(self, batch: Batch) -> Terms:
        if self.first_task:
            logits = masked(self.head(self.features(batch)), self.current > 0)
            return {"cross_entropy": cross_entropy(logits, batch.labels)}
        real = ops.size(batch.labels)  # rows, which as many dreamed ones follow
        _, dreamed = self.dream(batch)
        dreamed = ops.stop_gradient(dreamed[:real])
        images = ops.concatenate([ops.cast(batch.images, "float32"), dreamed])
        features = self.features(images)
        taught = self.old_logits(images)
        dreamed_labels = ops.argmax(masked(taught[real:], self.old > 0), axis=1)
        old_share = ops.sum(self.old) / ops.sum(self.old + self.current)

        local = cross_entropy(masked(self.head(features[:real]), self.current > 0), batch.labels)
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
