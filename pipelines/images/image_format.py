"""The shape of a network's input, and how uint8 images of any shape are brought to it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf

from kcl.pipelines.images.known_files import Recogniser

DEFAULT_SIZE = 224
_LEAST_JPEG_SIDE = 512
_CENTRAL_SHARE = {"crop": 1.0, "crop_margin": 224 / 256}


@dataclass(frozen=True)
class ImageFormat:
    """The shape of a network's input, and how images of another shape are brought to it."""

    height: int
    width: int
    channels: int
    resize: str = "stretch"
    interpolation: str = "bilinear"
    central_share: float | None = None  # of the side, if a crop does not keep its usual one
    # A large JPEG is decoded at a half, a quarter or an eighth, but to no shorter side than this.
    least_jpeg_side: int | None = field(default=None, compare=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def kept_share(self) -> float:
        return self.central_share or _CENTRAL_SHARE.get(self.resize, 1.0)

    def fit(self, images: tf.Tensor) -> tf.Tensor:
        """Resize one uint8 image or a batch. Training, prediction and the export all come here."""
        if self.resize == "crop_only":
            images = tf.image.resize_with_crop_or_pad(images, self.height, self.width)
        elif self.resize in _CENTRAL_SHARE:
            size = tf.cast(tf.shape(images)[-3:-1], tf.float32)
            target = tf.constant([self.height, self.width], tf.float32)
            # An image that has the right size already is never cropped.
            share = tf.where(tf.reduce_all(size == target), 1.0, self.kept_share)
            kept = tf.round(target * tf.reduce_min(size / target) * share)
            kept = tf.maximum(tf.cast(kept, tf.int32), 1)
            images = tf.image.resize_with_crop_or_pad(images, kept[0], kept[1])
        return self._stretch(images)

    def _stretch(self, images: tf.Tensor) -> tf.Tensor:
        """The values of one tf.image.resize, taken an axis at a time: only rows get vector code."""
        shape = tf.shape(images)
        channels = images.shape[-1]
        count = tf.reduce_prod(shape[:-3])
        height = shape[-3]
        width = shape[-2]

        def along_rows(values: tf.Tensor, old: tf.Tensor, new: int, rest: Any) -> tf.Tensor:
            rows = tf.reshape(values, [count, old, 1, rest])
            rows = tf.image.resize(rows, (new, 1), self.interpolation, antialias=True)
            return tf.reshape(rows, [count, new, rest])

        turned = _transposed(along_rows(images, height, self.height, width * channels))
        turned = along_rows(turned, width, self.width, channels * self.height)
        upright = _transposed(tf.reshape(turned, [count, self.width * channels, self.height]))
        size = [self.height, self.width, channels]
        resized = tf.reshape(upright, size if images.shape.rank == 3 else [count, *size])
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
        if crop is not None:
            top, left, height, width = crop_window(image.shape[0], image.shape[1], crop)
            image = image[top : top + height, left : left + width]
        format = self if crop is None else replace(self, resize="stretch")
        return _traced_fit(format, image.ndim, image.shape[-1])(image)


def _transposed(matrices: tf.Tensor) -> tf.Tensor:
    """As integers, since for floats oneDNN would make and keep code for each size of photo."""
    return tf.bitcast(tf.linalg.matrix_transpose(tf.bitcast(matrices, tf.int32)), tf.float32)


@functools.lru_cache(maxsize=32)
def _traced_fit(format: ImageFormat, rank: int, channels: int) -> Callable:
    """One graph for images of every size."""
    images = tf.TensorSpec([*[None] * (rank - 1), channels], tf.uint8)
    return as_one_graph(format.fit, images)


def crop_window(height: int, width: int, crop: np.ndarray) -> tuple[int, int, int, int]:
    """Top, left, height and width, from a share of the area, an aspect ratio and a position."""
    area, aspect, down, across = crop
    part_height = min(height, max(1, round(math.sqrt(area * height * width / aspect))))
    part_width = min(width, max(1, round(math.sqrt(area * height * width * aspect))))
    top = int(down * (height - part_height + 1))
    left = int(across * (width - part_width + 1))
    return top, left, part_height, part_width


def as_one_graph(function: Callable, *specs: tf.TensorSpec) -> Callable[..., np.ndarray]:
    """It runs without Python's lock, and on the calling thread so that it waits for no step."""
    on_this_thread = functools.partial(
        tf.experimental.function_executor_type, "SINGLE_THREADED_EXECUTOR"
    )
    with on_this_thread():
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)

    def run(*arguments: Any) -> np.ndarray:
        with tf.device("CPU"), on_this_thread():
            return traced(*map(tf.constant, arguments)).numpy()

    return run


@dataclass(frozen=True)
class FormatRequest:
    """What the caller fixes of an `ImageFormat`. The data decides the rest."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    resize: str = "stretch"
    largest_side: int = DEFAULT_SIZE
    interpolation: str = "bilinear"
    central_share: float | None = None
    least_jpeg_side: int | None = None
    decodes_once: bool = False  # files are kept in the format, if its size is fixed
    recognise: Recogniser | None = None  # the files that then need no decoding at all

    @classmethod
    def exactly(cls, wanted: ImageFormat) -> "FormatRequest":
        return cls(
            size=(wanted.height, wanted.width),
            channels=wanted.channels,
            resize=wanted.resize,
            interpolation=wanted.interpolation,
            central_share=wanted.central_share,
            least_jpeg_side=wanted.least_jpeg_side,
        )

    def reducing_large_jpegs(self) -> "FormatRequest":
        """To no less than twice the pixels that resizing keeps, along each axis."""
        if self.resize == "crop_only":  # it keeps a photo's scale
            return self
        largest = self.settle({(self.largest_side, self.largest_side, 3)})
        needed = max(largest.height, largest.width) / largest.kept_share
        return replace(self, least_jpeg_side=max(math.ceil(2 * needed), _LEAST_JPEG_SIDE))

    def settle(self, shapes: set[tuple[int, ...]]) -> ImageFormat:
        """Small images of one size keep it; all others become squares of the largest side."""
        (height, width), *others = {shape[:2] for shape in shapes}
        if others or max(height, width) > self.largest_side:
            height = width = self.largest_side
        channels = 1 if all(shape[2] == 1 for shape in shapes) else 3
        shape: tuple[int, int, int] = *(self.size or (height, width)), self.channels or channels
        return ImageFormat(
            *shape,
            resize=self.resize,
            interpolation=self.interpolation,
            central_share=self.central_share,
            least_jpeg_side=self.least_jpeg_side,
        )
