"""Resizing as two matrix products, since ONNX and LiteRT lack antialiased resizing."""

import numpy as np
import tensorflow as tf

from kcl.backend.graph import Tensor
from kcl.pipelines.images.image_format import ImageFormat


def fit(format: ImageFormat, images: Tensor) -> Tensor:
    """Brings a float batch of any size to this format, as `graph_resizing.fit` does."""
    # Places are counted from the pixels, so that no tensor's shape depends on a value.
    rows = _places(images[:1, :, :1, :1])
    columns = _places(images[:1, :1, :, :1])
    height = tf.reduce_max(rows) + 1
    width = tf.reduce_max(columns) + 1
    if format.resize == "crop_only":
        down = _centred(rows, height, format.height)
        across = _centred(columns, width, format.width)
    else:
        kept_height, kept_width = _kept(format, height, width)
        down = _resampling(rows, height, kept_height, format.height, format.interpolation)
        across = _resampling(columns, width, kept_width, format.width, format.interpolation)
    planes = tf.transpose(images, [0, 3, 1, 2])
    planes = tf.matmul(tf.matmul(down[None, None], planes), tf.transpose(across)[None, None])
    fitted = tf.clip_by_value(tf.round(tf.transpose(planes, [0, 2, 3, 1])), 0, 255)
    return tf.ensure_shape(fitted, [None, *format.shape])


def _places(line: Tensor) -> Tensor:
    """0, 1, 2 and so on, in one row."""
    ones = tf.minimum(tf.reshape(line, [1, -1]) + 1, 1)
    return tf.cumsum(ones, axis=1) - 1


def _kept(format: ImageFormat, height: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
    if format.resize == "stretch":
        return height, width
    mismatch = tf.abs(height - format.height) + tf.abs(width - format.width)
    share = tf.where(mismatch > 0, format.kept_share, 1.0)
    scale = tf.minimum(height / format.height, width / format.width)
    return (
        tf.maximum(tf.round(format.height * scale * share), 1),
        tf.maximum(tf.round(format.width * scale * share), 1),
    )


def _centred(places: Tensor, old: Tensor, new: int) -> Tensor:
    """It cuts out the middle, or pads with black."""
    offset = tf.sign(old - new) * tf.floor(tf.abs(old - new) / 2)
    targets = np.arange(new, dtype=np.float32)[:, None] + offset
    return tf.nn.relu(1 - tf.abs(places - targets))


def _resampling(places: Tensor, old: Tensor, kept: Tensor, new: int, interpolation: str) -> Tensor:
    """For each new pixel, the weights of the old ones, of which the `kept` middle ones count."""
    within = places - tf.floor((old - kept) / 2)
    step = kept / new
    centres = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step
    distances = tf.abs(within + 0.5 - centres) / tf.maximum(step, 1)
    weights = _keys_cubic(distances) if interpolation == "bicubic" else tf.nn.relu(1 - distances)
    weights *= tf.cast((within >= 0) & (within < kept), tf.float32)
    return weights / tf.reduce_sum(weights, axis=1, keepdims=True)


def _keys_cubic(distances: Tensor) -> Tensor:
    x = tf.minimum(distances, 2)
    near = (1.5 * x - 2.5) * x * x + 1
    far = ((-0.5 * x + 2.5) * x - 4) * x + 2
    return tf.where(x < 1, near, far)
