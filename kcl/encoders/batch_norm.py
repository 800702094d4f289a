"""A backbone's BatchNorm layers, and folding them into convolutions."""

import keras
import numpy as np
from keras import layers

from kcl.backend.keras_internals import all_layers, operations_after, operations_before


def batch_norms(backbone: keras.Model) -> list[layers.BatchNormalization]:
    return [each for each in all_layers(backbone) if type(each) is layers.BatchNormalization]


def convolution_before(norm: layers.BatchNormalization) -> layers.Conv2D | None:
    """The linear convolution whose output this layer alone reads, if there is one."""
    sources = operations_before(norm)
    if [type(source) for source in sources] != [layers.Conv2D]:
        return None
    [source] = sources
    alone = operations_after(source) == {norm}
    linear = source.activation is keras.activations.linear
    return source if alone and linear and norm.axis in (-1, 3) else None


def fold(norm: layers.BatchNormalization, convolution: layers.Conv2D) -> None:
    """The convolution takes over the scaling. All that is left of the layer is to add a bias."""
    gain = norm.gamma.numpy() if norm.scale else 1.0
    factor = gain / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    convolution.kernel.assign(convolution.kernel * factor)
    if convolution.use_bias:
        convolution.bias.assign(convolution.bias * factor)
    norm.moving_mean.assign(norm.moving_mean * factor)
    norm.moving_variance.assign(np.full_like(factor, 1 - norm.epsilon))
    if norm.scale:
        norm.gamma.assign(np.ones_like(factor))
