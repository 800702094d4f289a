"""Reading and augmenting a source's images inside tf.data."""

import math
import os
from collections.abc import Callable

import tensorflow as tf

from .augment import POLICIES, Policy
from .images import ImageFormat
from .randomness import Noise, StepDraws
from .sources import Source

# Our graph code has no Python control flow on tensors, and AutoGraph is slow to find that out.
as_written = tf.autograph.experimental.do_not_convert

_VALUES_PER_PASS_BATCH = 2**19
_MOST_PASS_ROWS = 1024  # however small the images, each gets a logit for every class


def read_rows(source: Source, rows: tf.Tensor, policy: Policy, draws: tf.Tensor) -> tf.Tensor:
    crops = policy.crops(draws)
    images = tf.numpy_function(
        source.read, [rows] if crops is None else [rows, crops], tf.uint8, stateful=False
    )
    return policy.apply(tf.ensure_shape(images, [None, *source.format.shape]), draws)


def in_background(dataset: tf.data.Dataset, load: Callable) -> tf.data.Dataset:
    """Map `load` ahead of the consumer, in order, with a fixed number of batches in flight."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    workers = min(16, os.cpu_count() or 1)
    return dataset.map(load, workers, deterministic=True).prefetch(2).with_options(options)


def rows_per_pass(format: ImageFormat) -> int:
    return min(max(16, _VALUES_PER_PASS_BATCH // math.prod(format.shape)), _MOST_PASS_ROWS)


def read_in_order(
    source: Source,
    policy: Policy = POLICIES["none"],
    seed: int = 0,
    purpose: str = "",
    task: int = 0,
) -> tf.data.Dataset:
    """Batches of (images, labels) that cover the source once."""

    @as_written
    def load(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        draws = None
        if policy.draws:
            random = StepDraws(seed, task, rows[0], tf.size(rows))
            draws = random.draw(purpose, Noise((policy.draws,)))
        return read_rows(source, rows, policy, draws), tf.gather(source.labels, rows)

    schedule = tf.data.Dataset.range(len(source)).batch(rows_per_pass(source.format))
    return in_background(schedule, load)
