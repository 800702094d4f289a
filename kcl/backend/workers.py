"""The processes of a cluster, which each read their own rows and then tell one another."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class Shard(NamedTuple):
    """One worker's part of what all workers read."""

    worker: int = 0
    workers: int = 1

    def places(self, total: tf.Tensor) -> tf.Tensor:
        """Consecutive, and as many for each worker. Beyond the end, the last place repeats."""
        each = -(-total // self.workers)
        return tf.minimum(self.worker * each + tf.range(each), total - 1)


WHOLE = Shard()


@dataclass(frozen=True)
class Workers:
    """Each method waits until every worker has called it."""

    shard: Shard = WHOLE
    strategy: tf.distribute.Strategy | None = None

    def gather(self, own: np.ndarray) -> np.ndarray:
        """Every worker's array, bit for bit, along a new first axis. All have one shape."""
        if self.shard.workers == 1:
            return own[None]
        words = np.frombuffer(own.tobytes() + bytes(8 - own.nbytes % 8), np.int64)
        rows = self._gather_words(words).numpy().view(np.uint8)[:, : own.nbytes]
        return np.ascontiguousarray(rows).view(own.dtype).reshape(len(rows), *own.shape)

    def all_images(self, own: tf.Tensor | None, rows: tf.TensorShape) -> tf.Tensor | None:
        """The images of stacked batches with so many rows, from each worker's `Shard.places`."""
        if self.shard.workers == 1 or own is None:
            return own
        images = self.gather(own.numpy()).reshape(-1, *own.shape[1:])
        return tf.constant(images[: rows.num_elements()].reshape(*rows, *own.shape[1:]))

    def in_turn(
        self, own: Iterable[tuple[np.ndarray, np.ndarray]], width: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """All batches of (features, labels) in order, of which each worker has made every nth."""
        if self.shard.workers == 1:
            yield from own
            return
        nothing = np.zeros((0, width), np.float32), np.zeros(0, np.int32)
        for features, labels in itertools.chain(own, itertools.repeat(nothing)):
            sizes = self.gather(np.array(len(labels)))
            if not sizes.any():
                return
            missing = (0, sizes.max() - len(labels))
            all_features = self.gather(np.pad(features, (missing, (0, 0))))
            all_labels = self.gather(np.pad(labels.astype(np.int32), missing))
            for worker in np.flatnonzero(sizes):
                yield all_features[worker, : sizes[worker]], all_labels[worker, : sizes[worker]]

    @functools.cached_property
    def _gather_words(self) -> Any:
        """all_gather fails with one device a worker; a sum of padded parts works everywhere."""
        strategy = self.strategy
        worker, workers = self.shard
        assert strategy is not None

        def on_replica(words: tf.Tensor) -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            speaks = context.replica_id_in_sync_group % len(strategy.extended.worker_devices) == 0
            padded = tf.pad(words[None], [[worker, workers - worker - 1], [0, 0]])
            return context.all_reduce("sum", padded * tf.cast(speaks, tf.int64))

        def gather(words: tf.Tensor) -> tf.Tensor:
            return strategy.experimental_local_results(strategy.run(on_replica, (words,)))[0]

        return tf.function(gather, [tf.TensorSpec([None], tf.int64)], autograph=False)
