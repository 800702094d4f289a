"""Resizing in TensorFlow, by which images are learned, known again and exported."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kcl.pipelines.images.image_format import ImageFormat


def fit(format: ImageFormat, images: tf.Tensor) -> tf.Tensor:
    """Brings one uint8 image or a batch to the format."""
    if format.resize == "crop_only":
        images = tf.image.resize_with_crop_or_pad(images, format.height, format.width)
    elif format.resize != "stretch":
        size = tf.cast(tf.shape(images)[-3:-1], tf.float32)
        target = tf.constant([format.height, format.width], tf.float32)
        # An image that has the right size already is never cropped.
        share = tf.where(tf.reduce_all(size == target), 1.0, format.kept_share)
        kept = tf.round(target * tf.reduce_min(size / target) * share)
        kept = tf.maximum(tf.cast(kept, tf.int32), 1)
        images = tf.image.resize_with_crop_or_pad(images, kept[0], kept[1])
    return _stretch(format, images)


def _stretch(format: ImageFormat, images: tf.Tensor) -> tf.Tensor:
    """Does what tf.image.resize does, an axis at a time, since only rows get vector code."""
    shape = tf.shape(images)
    channels = images.shape[-1]
    count = tf.reduce_prod(shape[:-3])
    height = shape[-3]
    width = shape[-2]

    def along_rows(values: tf.Tensor, old: tf.Tensor, new: int, rest: Any) -> tf.Tensor:
        rows = tf.reshape(values, [count, old, 1, rest])
        rows = tf.image.resize(rows, (new, 1), format.interpolation, antialias=True)
        return tf.reshape(rows, [count, new, rest])

    turned = _transposed(along_rows(images, height, format.height, width * channels))
    turned = along_rows(turned, width, format.width, channels * format.height)
    upright = _transposed(tf.reshape(turned, [count, format.width * channels, format.height]))
    size = [format.height, format.width, channels]
    resized = tf.reshape(upright, size if images.shape.rank == 3 else [count, *size])
    if resized.shape[-1] >= 3:
        resized = resized[..., :3]
        resized = tf.image.rgb_to_grayscale(resized) if format.channels == 1 else resized
    elif format.channels == 3:
        resized = tf.image.grayscale_to_rgb(resized)
    return tf.saturate_cast(tf.round(resized), tf.uint8)


def _transposed(matrices: tf.Tensor) -> tf.Tensor:
    """Transposes them as integers, since for floats oneDNN would keep code for each size."""
    return tf.bitcast(tf.linalg.matrix_transpose(tf.bitcast(matrices, tf.int32)), tf.float32)


@functools.lru_cache(maxsize=32)
def traced_fit(format: ImageFormat, rank: int, channels: int) -> Callable:
    """Returns `fit` as one graph for images of every size."""
    images = tf.TensorSpec([*[None] * (rank - 1), channels], tf.uint8)
    return as_one_graph(functools.partial(fit, format), images)


def as_one_graph(function: Callable, *specs: tf.TensorSpec) -> Callable[..., np.ndarray]:
    """Traces a function to run without Python's lock, on the calling thread."""
    on_this_thread = functools.partial(
        tf.experimental.function_executor_type, "SINGLE_THREADED_EXECUTOR"
    )
    with on_this_thread():
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)

    def run(*arguments: Any) -> np.ndarray:
        with tf.device("CPU"), on_this_thread():
            return traced(*map(tf.constant, arguments)).numpy()

    return run
