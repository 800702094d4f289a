"""Images dreamed from a network alone: a generator, and what makes its images look real."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kcl.nn.losses import Tensor
from kcl.pipelines.images.image_format import ImageFormat

LATENT_WIDTH = 1000


def build_generator(format: ImageFormat, width: int) -> keras.Model:
    """From normal noise to standardised images. It starts from a map of at most 8 by 8."""
    sides = format.height, format.width
    doublings = max(2, math.ceil(math.log2(max(sides) / 8)))
    start = [-(-side // 2**doublings) for side in sides]
    noise = keras.Input((LATENT_WIDTH,))
    x = layers.Reshape((*start, width))(layers.Dense(math.prod(start) * width)(noise))
    x = layers.BatchNormalization()(x)
    for filters in [width] * (doublings - 1) + [-(-width // 2)]:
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
        variance, stored = variance + 1e-8, layer.moving_variance + 1e-8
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
