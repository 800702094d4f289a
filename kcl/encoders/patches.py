"""Whitened patch filters (Coates et al., AISTATS 2011), sampled as by Recht et al. (ICML 2019)."""

import keras
import numpy as np
from keras import layers, ops
from numpy.lib.stride_tricks import sliding_window_view

from kcl.encoders.backbones import standardize
from kcl.errors import InputError
from kcl.nn.losses import Tensor
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Source

LARGEST_SIDE = 64  # larger images are shrunk to this, unless image_size is set
_FILTERS = 128
_PATCH_SIDE = 6
_IMAGES = 200
_CONTRAST_FLOOR = 10 / 255**2
_WHITENING_FLOOR = 0.1
_THRESHOLD = 0.5


def patches_of(image: np.ndarray, side: int) -> np.ndarray:
    """A row for each position, with its mean and its contrast taken out."""
    windows = sliding_window_view(image / 255, (side, side, image.shape[-1]))
    rows = windows.reshape(-1, side * side * image.shape[-1])
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.sqrt(rows.var(axis=1, keepdims=True) + _CONTRAST_FLOOR)


def fit_filters(
    images: np.ndarray, side: int, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias that give a patch's whitened product with each of `count` others."""
    width = side * side * images.shape[-1]
    total = np.zeros(width)
    products = np.zeros((width, width))
    has_contrast = []
    for image in images:
        rows = patches_of(image, side)
        total = total + rows.sum(axis=0)
        products = products + rows.T @ rows
        has_contrast.append(np.ptp(rows, axis=1) > 0)
    usable = np.array(has_contrast)
    mean = total / usable.size
    values, vectors = np.linalg.eigh(products / usable.size - np.outer(mean, mean))
    whitening = vectors * (values + _WHITENING_FLOOR) ** -0.5 @ vectors.T
    # Flat patches, such as a digit's background, would all give one filter.
    places = np.argwhere(usable if usable.any() else ~usable)
    drawn = generator(seed, "patch filters").choice(places, count, replace=len(places) < count)
    filters = (np.array([patches_of(images[i], side)[at] for i, at in drawn]) - mean) @ whitening
    filters /= np.maximum(np.linalg.norm(filters, axis=1, keepdims=True), 1e-12)
    kernel = whitening @ filters.T
    return kernel, -mean @ kernel


def build_patch_backbone(first_task: Source, filters: int | None, seed: int) -> keras.Model:
    """Its filters come from the images with which the stream begins, and never change."""
    format = first_task.format
    filters = filters or _FILTERS
    side = min(_PATCH_SIDE, format.height - 2, format.width - 2)
    if side < 2:
        raise InputError("patches needs images of at least 4 by 4 pixels. Raise image_size.")
    first = generator(seed, "order", 0, 0).permutation(len(first_task))[:_IMAGES]
    kernel, bias = fit_filters(first_task.read(first), side, filters, seed)

    def local_mean(values: Tensor) -> Tensor:
        return layers.AveragePooling2D(side, 1)(ops.mean(values, axis=-1, keepdims=True))

    # A filter without a mean ignores a patch's, so no patch need be cut out.
    pixels = keras.Input(format.shape, name="pixels")
    x = standardize(pixels, (0.0,), (1.0,))
    convolve = layers.Conv2D(filters, side, use_bias=False, kernel_initializer="zeros")
    variance = ops.relu(local_mean(ops.square(x)) - ops.square(local_mean(x)))
    responses = convolve(x) * ops.rsqrt(variance + _CONTRAST_FLOOR)
    convolve.set_weights([(kernel - kernel.mean(axis=0)).reshape(convolve.kernel.shape)])
    above = ops.relu(ops.add(responses, (bias - _THRESHOLD).astype(np.float32)))
    below = ops.relu(ops.subtract((-bias - _THRESHOLD).astype(np.float32), responses))

    # Three windows that overlap a little, along each axis.
    positions = np.array(responses.shape[1:3])
    strides = np.rint(0.3 * positions).astype(int)
    pool = layers.AveragePooling2D((positions - 2 * strides).tolist(), strides.tolist())
    pooled = layers.Flatten()(ops.sqrt(ops.concatenate([pool(above), pool(below)], axis=-1)))
    features = ops.pad(pooled, [[0, 0], [0, 1]], constant_values=1.0)
    return keras.Model(pixels, features, name="patches")
