"""How a backbone is run: fast BatchNorm, replicas and mixed precision.

None of this changes what the backbone is saved as.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

from kcl.backend.machine import accelerators
from kcl.nn.losses import Tensor
from kcl.pipelines.streams.reading import as_written


def all_layers(model: keras.Model) -> list[keras.Layer]:
    return model._flatten_layers()


def prepare_batch_norm(backbone: keras.Model, replicas: int) -> None:
    """Make BatchNorm see the global batch, and use TensorFlow's fused kernel where it can."""
    # In inference oneDNN merges that kernel with the next activation, and fails on some, such as
    # tanh. Only of our own ResNet do we know them all. Its gradient has no repeatable GPU kernel.
    in_inference = backbone.name == "resnet18" and not is_op_determinism_enabled()
    fused_if_training_is = {False} if in_inference else set()
    fused_if_training_is |= {True} if replicas == 1 else set()
    for layer in all_layers(backbone):
        if type(layer) is keras.layers.BatchNormalization:
            layer.call = functools.partial(_batch_norm, layer, fused_if_training_is)
            layer.synchronized = replicas > 1


def _batch_norm(
    layer: Any,
    fused_if_training_is: set[bool],
    inputs: Tensor,
    training: bool | None = None,
    mask: Tensor = None,
) -> Tensor:
    training = bool(training and layer.trainable)
    fusable = inputs.shape.rank == 4 and layer.axis in (-1, 3) and layer.scale and layer.center
    # oneDNN's vector kernels take channels in eights, and its plain one is slower than Keras's.
    fusable = fusable and not (training and inputs.shape[-1] % 8 and not accelerators())
    if not fusable or mask is not None or layer.renorm or training not in fused_if_training_is:
        return type(layer).call(layer, inputs, training, mask)
    averages = layer.moving_mean, layer.moving_variance
    outputs, mean, unbiased_variance = tf.compat.v1.nn.fused_batch_norm(
        inputs,
        layer.gamma,
        layer.beta,
        *((None, None) if training else averages),
        epsilon=layer.epsilon,
        is_training=training,
    )
    if training:
        count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), tf.float32)
        variance = unbiased_variance * tf.maximum(count - 1, 1) / count
        for average, value in zip(averages, (mean, variance), strict=True):
            average.assign(average * layer.momentum + value * (1 - layer.momentum))
    return outputs


def over_replicas(network: Any, images: Tensor) -> Tensor:
    """`network(images)`, with the rows shared out among the replicas and gathered again.

    Every replica ends with the features of the global batch, so no loss has to know of replicas.
    """
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return tf.cast(network(images), tf.float32)
    replicas, replica = context.num_replicas_in_sync, context.replica_id_in_sync_group
    given = images.shape[0] or tf.shape(images)[0]
    # Whole copies of a batch change neither BatchNorm's statistics nor any gradient. They give a
    # TPU equal, static shards, and oneDNN, which fails on an empty one, a row for every replica.
    even = isinstance(given, int)
    total = math.lcm(given, replicas) if even else given * -(-replicas // given)
    count = total // replicas if even else (total - replica + replicas - 1) // replicas
    rows = tf.range(count) * replicas + replica
    features = tf.cast(network(tf.gather(images, rows % given)), tf.float32)
    # all_gather fails with one device a worker; a sum of padded parts works everywhere.
    padded = tf.scatter_nd(rows[:, None], features, [total, features.shape[1]])
    return context.all_reduce("sum", padded)[:given]


def on_local_devices(strategy: tf.distribute.Strategy, network: Any, images: Tensor) -> Tensor:
    """`network(images)` between steps, with a static batch shared among this worker's devices."""
    devices, given = len(strategy.extended.worker_devices), images.shape[0]
    parts = tf.split(tf.gather(images, np.arange(given + -given % devices) % given), devices)
    shards = strategy.experimental_distribute_values_from_function(
        lambda context: parts[context.replica_id_in_sync_group % devices]
    )
    features = strategy.run(as_written(lambda own: network(own)), (shards,))
    return tf.concat(strategy.experimental_local_results(features), axis=0)[:given]


@contextlib.contextmanager
def in_float32() -> Iterator[None]:
    """Layers that are made in here ignore the host program's precision policy."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)


@contextlib.contextmanager
def computing_in(backbone: keras.Model, precision: str) -> Iterator[None]:
    """Functions traced in here run the backbone in this precision. Its weights stay float32."""
    layers = [] if precision == "float32" else all_layers(backbone)
    policies = [layer.dtype_policy for layer in layers]
    for layer in layers:
        layer.dtype_policy = precision
    try:
        yield
    finally:
        for layer, policy in zip(layers, policies, strict=True):
            layer.dtype_policy = policy
