"""The best way through a plain convolution on a CPU."""

import keras
import tensorflow as tf

from kcl.backend import winograd
from kcl.backend.graph import Tensor

_WIDEST_VECTOR = 16  # floats, under AVX-512


def is_plain_convolution(layer: keras.Layer) -> bool:
    """A Conv2D, or a subclass that leaves the convolution itself to Keras."""
    return _inherits(layer, keras.layers.Conv2D, "convolution_op") and _is_dense(layer)


def is_own_pointwise_convolution(layer: keras.Layer) -> bool:
    """A strided one whose class has a `convolution_op` of its own, as for standardised weights."""
    stock = keras.layers.Conv2D
    own = isinstance(layer, stock) and not _inherits(layer, stock, "convolution_op")
    return own and _is_dense(layer) and layer.kernel_size == (1, 1) and layer.strides != (1, 1)


def is_pointwise_in_one_dimension(layer: keras.Layer) -> bool:
    """A Conv1D reaches the same kernel as a Conv2D, but not through `convolution_op`."""
    stock = _inherits(layer, keras.layers.Conv1D, "call")
    return stock and _is_dense(layer) and layer.kernel_size == (1,)


def _inherits(layer: keras.Layer, stock: type, function: str) -> bool:
    return isinstance(layer, stock) and getattr(type(layer), function) is getattr(stock, function)


def _is_dense(layer: keras.Layer) -> bool:
    undilated = set(layer.dilation_rate) == {1}
    return undilated and layer.groups == 1 and layer.data_format == "channels_last"


def call_pointwise(layer: keras.layers.Conv1D, rows: Tensor) -> Tensor:
    """The layer's `call`, without the stride that `convolve` avoids too."""
    [stride] = layer.strides
    outputs = keras.ops.conv(rows[:, ::stride], layer.kernel)
    return layer.activation(outputs + layer.bias if layer.use_bias else outputs)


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
