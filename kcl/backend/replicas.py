"""Sharing a pass through the backbone among several devices."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kcl.backend.graph import Tensor, as_written, map_tensors, take_rows

Network = Callable[[Tensor], Tensor]


def over_replicas(network: Network, images: Tensor) -> Tensor:
    """`network(images)`, with the rows shared out among the replicas and gathered again.

    Every replica ends with the features of the global batch, so no loss has to know of replicas.
    """
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return tf.cast(network(images), tf.float32)
    replicas = context.num_replicas_in_sync
    replica = context.replica_id_in_sync_group
    # The batch is repeated as a whole, which changes neither BatchNorm's statistics nor a gradient.
    if images.shape[0]:  # a TPU needs equal, static shards
        given = images.shape[0]
        total = math.lcm(given, replicas)
        own_count = total // replicas
    else:  # oneDNN fails on an empty shard, so every replica needs a row
        given = tf.shape(images)[0]
        total = given * -(-replicas // given)
        own_count = (total - replica + replicas - 1) // replicas
    own_rows = tf.range(own_count) * replicas + replica
    features = tf.cast(network(take_rows(images, own_rows % given)), tf.float32)
    # all_gather fails with one device a worker; a sum of padded parts works everywhere.
    padded = tf.scatter_nd(own_rows[:, None], features, [total, features.shape[1]])
    return context.all_reduce("sum", padded)[:given]


def on_local_devices(strategy: tf.distribute.Strategy, network: Network, images: Tensor) -> Tensor:
    """`network(images)` between steps, with a static batch shared among this worker's devices."""
    devices = len(strategy.extended.worker_devices)
    given = images.shape[0]
    padded_rows = np.arange(math.ceil(given / devices) * devices) % given
    parts = tf.split(take_rows(images, padded_rows), devices)
    shards = strategy.experimental_distribute_values_from_function(
        lambda context: parts[context.replica_id_in_sync_group % devices]
    )
    features = strategy.run(as_written(lambda own: network(own)), (shards,))
    return tf.concat(strategy.experimental_local_results(features), axis=0)[:given]


def summed(shares: list[Tensor | None]) -> list[Tensor | None]:
    """Within a step: each replica gets the sums over all of them."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return shares
    sums = iter(context.all_reduce("sum", [share for share in shares if share is not None]))
    return [None if share is None else next(sums) for share in shares]


def shared_out(values: list[Tensor | None]) -> list[Tensor | None]:
    """The reverse of `summed`."""
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    return values if replicas == 1 else list(map_tensors(lambda each: each / replicas, values))
