"""Random numbers within a pipeline, of which a step's follow from its number."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kcl.pipelines.randomness import Noise, generator

# Every task builds a pipeline from the same pieces, whose tracing would outlast a small task.
traced_once = tf.function(autograph=False)

_VALUES_PER_PHILOX_BLOCK = 4
_SAMPLERS = {
    "uniform": tf.raw_ops.StatelessRandomUniformV2,
    "normal": tf.raw_ops.StatelessRandomNormalV2,
}


class StepDraws(NamedTuple):
    """Draws for a run of consecutive steps. A step gets the same ones in any run that holds it."""

    seed: int
    task: int
    first_step: tf.Tensor
    steps: tf.Tensor

    def draw(self, purpose: str, noise: Noise) -> tf.Tensor:
        key = generator(self.seed, purpose, self.task).integers(2**63, size=1, dtype=np.uint64)
        first_step = tf.cast(self.first_step, tf.int64)
        return _draw(noise, tf.constant(key), first_step, tf.convert_to_tensor(self.steps))


@traced_once
def _draw(noise: Noise, key: tf.Tensor, first_step: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    size = math.prod(noise.shape)
    blocks = -(-size // _VALUES_PER_PHILOX_BLOCK)
    # Philox counts blocks, so a step's share of the sequence can be addressed directly.
    counter = tf.stack([first_step * blocks, 0])
    values = _SAMPLERS[noise.kind](
        shape=[steps, blocks * _VALUES_PER_PHILOX_BLOCK],
        key=key,
        counter=tf.bitcast(counter, tf.uint64),
        alg=tf.random.Algorithm.PHILOX.value,
    )
    return tf.reshape(values[:, :size], [steps, *noise.shape])


@traced_once
def distinct_integers(uniforms: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
    """For each row of `uniforms`, a uniformly drawn set of as many integers below its bound.

    Floyd's algorithm, whose cost does not depend on the bound.
    """
    count = tf.shape(uniforms)[1]
    tops = bounds[:, None] - count + tf.range(count)
    scaled = tf.cast(uniforms, tf.float64) * tf.cast(tops + 1, tf.float64)
    candidates = tf.cast(scaled, tf.int32)

    def settle(column: tf.Tensor, chosen: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        taken = tf.reduce_any(chosen[:, :column] == candidates[:, column, None], 1, keepdims=True)
        settled = tf.where(taken & (tf.range(count) == column), tops, chosen)
        return column + 1, tf.ensure_shape(settled, [None, None])

    return tf.while_loop(
        lambda column, _: column < count,
        settle,
        (0, candidates),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None])),
    )[1]
