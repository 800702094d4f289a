"""Augmentation policies. Each operation takes its own uniform draws for each image."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from kcl.pipelines.images import photometric
from kcl.pipelines.step_draws import traced_once

_BRIGHTNESS_RANGE = 63 / 255
_WIDEST_ASPECT = 4 / 3


class Operation(NamedTuple):
    apply: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    draws: int


def _crop(images: tf.Tensor, draws: tf.Tensor, padding: int = 4) -> tf.Tensor:
    offsets = tf.cast(draws * (2 * padding + 1), tf.int32)
    margin = [padding, padding]
    padded = tf.pad(images, [[0, 0], margin, margin, [0, 0]])
    rows = tf.gather(padded, offsets[:, :1] + tf.range(images.shape[1]), axis=1, batch_dims=1)
    return tf.gather(rows, offsets[:, 1:] + tf.range(images.shape[2]), axis=2, batch_dims=1)


def _flip(images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    chosen = tf.where(draws[:, 0] < 0.5)
    flipped = tf.reverse(tf.gather_nd(images, chosen), [2])
    return tf.tensor_scatter_nd_update(images, chosen, flipped)


def _brightness(images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    factors = 1 + _BRIGHTNESS_RANGE * (2 * draws[:, :, None, None] - 1)
    return tf.minimum(tf.cast(images, tf.float32) * factors, 255.0)


@dataclass(frozen=True)
class Policy:
    """Operations in order, after a random resized crop if `least_area` is set."""

    operations: tuple[Operation, ...] = ()
    least_area: float | None = None

    @property
    def draws(self) -> int:
        return sum(op.draws for op in self.operations) + (4 if self.least_area else 0)

    def crops(self, draws: tf.Tensor) -> tf.Tensor | None:
        """Area, aspect ratio and position of each crop, which the source cuts as it reads."""
        if self.least_area is None:
            return None
        area = self.least_area + (1 - self.least_area) * draws[:, -4]
        aspect = tf.exp(math.log(_WIDEST_ASPECT) * (2 * draws[:, -3] - 1))
        return tf.stack([area, aspect, draws[:, -2], draws[:, -1]], axis=1)

    def apply(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Pixels stay in 0..255."""
        return _traced(self.operations)(images, draws) if self.operations else images


@functools.cache  # a function each, since only a first call may make keras-cv's layers
def _traced(operations: tuple[Operation, ...]) -> Callable:
    return traced_once(functools.partial(_apply, operations))


def _apply(operations: tuple[Operation, ...], images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    shape = images.shape
    for operation in operations:
        images = tf.ensure_shape(operation.apply(images, draws[:, : operation.draws]), shape)
        draws = draws[:, operation.draws :]
    return images


_CROP = Operation(_crop, 2)
_FLIP = Operation(_flip, 1)
_COLOUR = Operation(photometric.jitter_colour, 5), Operation(photometric.turn_grey, 1)

POLICIES = {
    "none": Policy(),
    "flip": Policy((_FLIP,)),
    "shift": Policy((Operation(functools.partial(_crop, padding=1), 2),)),
    "crop_flip": Policy((_CROP, _FLIP)),
    "crop_flip_brightness": Policy((_CROP, _FLIP, Operation(_brightness, 1))),
    "imagenet": Policy((_FLIP,), least_area=0.08),
    "simclr": Policy((_FLIP, *_COLOUR), least_area=0.2),
    "strong": Policy((_CROP, _FLIP, *_COLOUR, Operation(photometric.distort_tone, 4))),
}
