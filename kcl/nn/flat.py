"""Gradients as one long vector, for methods that compare or project them."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from kcl.nn.losses import Tensor


def flatten(gradients: Sequence[Tensor | None], variables: Sequence[keras.Variable]) -> Tensor:
    pairs = zip(gradients, variables, strict=True)
    dense = (tf.zeros(v.shape) if g is None else tf.convert_to_tensor(g) for g, v in pairs)
    return tf.concat([tf.reshape(gradient, [-1]) for gradient in dense], axis=0)


def unflatten(vector: Tensor, variables: Sequence[keras.Variable]) -> list[Tensor]:
    parts = tf.split(vector, [math.prod(variable.shape) for variable in variables])
    return [tf.reshape(part, v.shape) for part, v in zip(parts, variables, strict=True)]
