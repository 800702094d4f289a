"""Reading and augmenting a source's images inside tf.data."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from kcl.backend.graph import as_written
from kcl.backend.machine import accelerators, reading_threads
from kcl.backend.python_readers import owning_its_readers, read_in_python
from kcl.backend.workers import WHOLE, Shard
from kcl.pipelines.images.augment import POLICIES, Policy
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.randomness import Noise
from kcl.pipelines.sources import Source
from kcl.pipelines.step_draws import StepDraws

_VALUES_PER_PASS_BATCH = 2**19
_VALUES_PER_ACCELERATOR = 128 * 224 * 224 * 3
_MOST_PASS_ROWS = 1024  # however small the images, each gets a logit for every class


def read_rows(source: Source, rows: tf.Tensor, policy: Policy, draws: tf.Tensor) -> tf.Tensor:
    crops = policy.crops(draws)
    images = read_in_python(source.read, [rows] if crops is None else [rows, crops])
    return policy.apply(tf.ensure_shape(images, [None, *source.format.shape]), draws)


def in_background(dataset: tf.data.Dataset, load: Callable) -> tf.data.Dataset:
    """Map `load` ahead of the consumer, in order, with a fixed number of batches in flight."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    threads = reading_threads()
    options.threading.private_threadpool_size = threads  # a step may have just one
    options.threading.max_intra_op_parallelism = 1
    return dataset.map(load, threads, deterministic=True).prefetch(2).with_options(options)


def rows_per_pass(format: ImageFormat) -> int:
    values = accelerators() * _VALUES_PER_ACCELERATOR or _VALUES_PER_PASS_BATCH
    return min(max(16, values // math.prod(format.shape)), _MOST_PASS_ROWS)


@owning_its_readers
def read_in_order(
    source: Source,
    policy: Policy = POLICIES["none"],
    seed: int = 0,
    purpose: str = "",
    task: int = 0,
    shard: Shard = WHOLE,
) -> tf.data.Dataset:
    """Batches of (images, labels) that cover the source once. Workers take them in turn."""

    @as_written
    def load(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        draws = None
        if policy.draws:
            random = StepDraws(seed, task, rows[0], tf.size(rows))
            draws = random.draw(purpose, Noise((policy.draws,)))
        return read_rows(source, rows, policy, draws), tf.gather(source.labels, rows)

    schedule = tf.data.Dataset.range(len(source)).batch(rows_per_pass(source.format))
    return in_background(schedule.shard(shard.workers, shard.worker), load)


def arrays_in_order(
    source: Source, shard: Shard = WHOLE
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same as arrays. A pipeline takes longer to build than a single batch to read."""
    if len(source) > rows_per_pass(source.format):
        yield from read_in_order(source, shard=shard).as_numpy_iterator()
    elif len(source) and shard.worker == 0:
        yield source.read(np.arange(len(source))), source.labels
