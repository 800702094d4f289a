"""The shape of a network's input, and how uint8 images of any shape are brought to it."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

DEFAULT_SIZE = 224
_CENTRAL_SHARE = {"crop": 1.0, "crop_margin": 224 / 256}


@dataclass(frozen=True)
class ImageFormat:
    """The shape of a network's input, and how images of another shape are brought to it."""

    height: int
    width: int
    channels: int
    resize: str = "stretch"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def fit(self, images: tf.Tensor) -> tf.Tensor:
        """Resize one uint8 image or a batch. Training, prediction and the export all come here."""
        if self.resize == "crop_only":
            images = tf.image.resize_with_crop_or_pad(images, self.height, self.width)
        elif self.resize in _CENTRAL_SHARE:
            size = tf.cast(tf.shape(images)[-3:-1], tf.float32)
            target = tf.constant([self.height, self.width], tf.float32)
            # An image that has the right size already is never cropped.
            share = tf.where(tf.reduce_all(size == target), 1.0, _CENTRAL_SHARE[self.resize])
            kept = tf.round(target * tf.reduce_min(size / target) * share)
            kept = tf.maximum(tf.cast(kept, tf.int32), 1)
            images = tf.image.resize_with_crop_or_pad(images, kept[0], kept[1])
        return self._stretch(images)

    def _stretch(self, images: tf.Tensor) -> tf.Tensor:
        resized = tf.image.resize(images, (self.height, self.width), antialias=True)
        if resized.shape[-1] >= 3:
            resized = resized[..., :3]
            resized = tf.image.rgb_to_grayscale(resized) if self.channels == 1 else resized
        elif self.channels == 3:
            resized = tf.image.grayscale_to_rgb(resized)
        return tf.saturate_cast(tf.round(resized), tf.uint8)

    def conform(self, image: np.ndarray, crop: np.ndarray | None = None) -> np.ndarray:
        """An image or a batch in this format; with `crop`, that part of one full-size image."""
        if crop is None and image.shape[-3:] == self.shape:
            return image
        with tf.device("CPU"):
            if crop is None:
                return self.fit(tf.constant(image)).numpy()
            return self._stretch(tf.constant(_cut(image, *crop))).numpy()


def _cut(image: np.ndarray, area: float, aspect: float, down: float, across: float) -> np.ndarray:
    """The part with this share of the area and this aspect ratio, at a relative position."""
    height, width = image.shape[:2]
    part_height = min(height, max(1, round(math.sqrt(area * height * width / aspect))))
    part_width = min(width, max(1, round(math.sqrt(area * height * width * aspect))))
    top, left = int(down * (height - part_height + 1)), int(across * (width - part_width + 1))
    return image[top : top + part_height, left : left + part_width]


@dataclass(frozen=True)
class FormatRequest:
    """What the caller fixes of an `ImageFormat`. The data decides the rest."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    resize: str = "stretch"
    largest_side: int = DEFAULT_SIZE

    @classmethod
    def exactly(cls, wanted: ImageFormat) -> "FormatRequest":
        return cls((wanted.height, wanted.width), wanted.channels, wanted.resize)

    def settle(self, shapes: set[tuple[int, ...]]) -> ImageFormat:
        """Small images of one size keep it; all others become squares of the largest side."""
        (height, width), *others = {shape[:2] for shape in shapes}
        if others or max(height, width) > self.largest_side:
            height = width = self.largest_side
        channels = 1 if all(shape[2] == 1 for shape in shapes) else 3
        return ImageFormat(*(self.size or (height, width)), self.channels or channels, self.resize)
