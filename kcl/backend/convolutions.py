"""The best way through a plain convolution on a CPU."""

import keras
import tensorflow as tf

from kcl.backend import winograd
from kcl.backend.graph import Tensor

_WIDEST_VECTOR = 16  # floats, under AVX-512


def is_plain_convolution(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and layer.dilation_rate == (1, 1)
        and layer.groups == 1
        and layer.data_format == "channels_last"
    )


def convolve(layer: keras.layers.Conv2D, images: Tensor, kernel: Tensor) -> Tensor:
    """The layer's `convolution_op`."""
    if images.shape[0] == 1:  # for one image, oneDNN may take a path that is 40 times slower
        return convolve(layer, tf.concat([images, images], axis=0), kernel)[:1]
    kernel = tf.convert_to_tensor(kernel)
    keeps_size = layer.kernel_size == (3, 3) and layer.strides == (1, 1) and layer.padding == "same"
    if keeps_size and images.dtype == tf.float32 and winograd.pays_off(*images.shape[1:]):
        return winograd.convolve(images, kernel)
    if layer.kernel_size == (1, 1) and images.shape[-1] < _WIDEST_VECTOR:
        # With a stride and fewer channels than a vector holds, oneDNN's gradient overruns a buffer.
        down, across = layer.strides
        return tf.nn.conv2d(images[:, ::down, ::across], kernel, 1, "VALID")
    return type(layer).convolution_op(layer, images, kernel)
