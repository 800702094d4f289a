"""What an export needs of a learner."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from kcl.classifiers.novelty import Novelty
from kcl.encoders.files import CustomObjects
from kcl.methods.base import Method
from kcl.options.learner import Thresholds
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.images.pixels import PixelRange

NO_NOVELTY = -1.0  # where `predict` gives None. NaN would be no JSON.

Served = Callable[[np.ndarray], dict[str, Any]]  # from uint8 images to `scores`, and maybe more


class Exportable(Protocol):
    method: Method
    novelty: Novelty | None
    pixel_range: PixelRange
    thresholds: Thresholds
    custom_objects: CustomObjects

    @property
    def sharpness(self) -> float: ...
    @property
    def unknown_above(self) -> np.float32: ...
    @property
    def confident_from(self) -> float | None: ...
    @property
    def ids(self) -> dict[str, int]: ...
    @property
    def format(self) -> ImageFormat: ...
    def logits(self, features: np.ndarray) -> np.ndarray: ...
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...


def predicted(state: Exportable, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The known classes' logits and scores, and the novelty."""
    features = state.method.image_encoder.embed(pixels)
    logits = tf.gather(state.method.learned_logits(features), list(state.ids.values()), axis=1)
    novelty = tf.fill(tf.shape(logits)[:1], NO_NOVELTY)
    if state.novelty and state.novelty.ready:
        novelty = state.novelty.shares_in_graph(features)
    return logits, tf.nn.softmax(logits * state.sharpness), novelty
