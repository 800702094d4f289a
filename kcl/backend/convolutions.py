"""The best way on a CPU through a convolution. None of it changes what a backbone is saved as."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from kcl.backend import winograd
from kcl.backend.machine import accelerators
from kcl.backend.tracing import all_layers
from kcl.nn.losses import Tensor


@contextlib.contextmanager
def cpu_convolutions(backbone: keras.Model) -> Iterator[None]:
    """Functions traced in here take the best way on a CPU through each plain convolution."""
    plain = {"dilation_rate": (1, 1), "groups": 1, "data_format": "channels_last"}
    layers = [
        layer
        for layer in ([] if accelerators() else all_layers(backbone))
        if type(layer) is keras.layers.Conv2D and plain.items() <= layer.get_config().items()
        if "convolution_op" not in vars(layer)  # else an outer use of this has seen to it
    ]
    for layer in layers:
        layer.convolution_op = functools.partial(_convolve, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.convolution_op


def _convolve(layer: Any, images: Tensor, kernel: Tensor) -> Tensor:
    if images.shape[0] == 1:  # for one image, oneDNN may take a path that is 40 times slower
        return _convolve(layer, tf.concat([images, images], axis=0), kernel)[:1]
    kernel, kind = tf.convert_to_tensor(kernel), (layer.kernel_size, layer.strides, layer.padding)
    keeps_size = kind == ((3, 3), (1, 1), "same")
    if keeps_size and images.dtype == tf.float32 and winograd.pays_off(*images.shape[1:]):
        return winograd.convolve(images, kernel)
    if layer.kernel_size == (1, 1) and images.shape[-1] < 16:
        # With a stride and fewer channels than a vector holds, oneDNN's gradient overruns a buffer.
        down, across = layer.strides
        return tf.nn.conv2d(images[:, ::down, ::across], kernel, 1, "VALID")
    return type(layer).convolution_op(layer, images, kernel)
