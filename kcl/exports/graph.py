"""A predictor's work as operations in a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kcl.classifiers.novelty import Novelty
from kcl.nn.losses import squared_distances, unit_rows
from kcl.prediction.keras_network import KerasNetwork
from kcl.prediction.predictor import NO_NOVELTY, Predictor

KerasPredictor = Predictor[KerasNetwork]
Served = Callable[[np.ndarray], dict[str, Any]]  # from uint8 images to `scores`, and maybe more


def predicted(
    predictor: KerasPredictor, pixels: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the known classes' logits and scores, and the novelty."""
    method = predictor.network.method
    features = method.image_encoder.embed(pixels)
    logits = tf.gather(method.learned_logits(features), predictor.network.labels.tolist(), axis=1)
    novelty = tf.fill(tf.shape(logits)[:1], NO_NOVELTY)
    if predictor.novelty:
        novelty = _novelty_shares(predictor.novelty, features)
    return logits, tf.nn.softmax(logits * predictor.sharpness), novelty


def _novelty_shares(novelty: Novelty, features: tf.Tensor) -> tf.Tensor:
    whitening, centres = novelty.whitened
    factors, offsets, weights = novelty.allowances
    squared = squared_distances(unit_rows(features) @ whitening, centres)
    distances = tf.nn.relu(squared * factors - offsets)
    least = tf.reduce_min(distances, axis=1)
    if len(centres) > 1:
        least /= tf.reduce_sum(distances * weights, axis=1) + 1e-30
    return tf.reduce_mean(tf.cast(least[:, None] > novelty.reference, tf.float32), axis=1)
