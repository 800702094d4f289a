"""A backbone's BatchNorm layers: folding them into convolutions, and watching their inputs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import layers

from kcl.backend.tracing import all_layers
from kcl.nn.losses import Tensor


def batch_norms(backbone: keras.Model) -> list[layers.BatchNormalization]:
    return [each for each in all_layers(backbone) if type(each) is layers.BatchNormalization]


def convolution_before(norm: layers.BatchNormalization) -> layers.Conv2D | None:
    """The linear convolution whose output this layer alone reads, if there is one."""
    sources = {node.input_tensors[0]._keras_history.operation for node in norm._inbound_nodes}
    if len(sources) != 1 or type(source := sources.pop()) is not layers.Conv2D:
        return None
    alone = {node.operation for node in source._outbound_nodes} == {norm}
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


@contextlib.contextmanager
def batch_norm_inputs(backbone: keras.Model) -> Iterator[list[tuple[Any, Tensor]]]:
    """Yields a list that each pass fills with pairs of a layer and what it was given."""
    seen: list[tuple[Any, Tensor]] = []

    def noting(layer: Any, call: Callable, inputs: Tensor, **keywords: Any) -> Tensor:
        seen.append((layer, inputs))
        return call(inputs, **keywords)

    calls = {layer: layer.call for layer in batch_norms(backbone)}
    for layer, call in calls.items():
        layer.call = functools.partial(noting, layer, call)
    try:
        yield seen
    finally:
        for layer, call in calls.items():
            layer.call = call
