"""Resizing without TensorFlow. It repeats tf.image.resize's float32 arithmetic, step by step."""

import functools

import numpy as np
from scipy import sparse

from kcl.pipelines.images.image_format import ImageFormat

_GREY = np.array([0.2989, 0.5870, 0.1140], np.float32)


class NumpyFormat(ImageFormat):
    def resized(self, image: np.ndarray) -> np.ndarray:
        if image.ndim == 4:
            return np.stack([self.resized(each) for each in image])
        pixels = _centred(image, *self._kept_size(image.shape[:2]))
        for side in (self.height, self.width):
            weights = _resampling(len(pixels), side, self.interpolation)
            rows = weights @ pixels.reshape(len(pixels), -1).astype(np.float32, copy=False)
            pixels = rows.reshape(side, *pixels.shape[1:]).swapaxes(0, 1)
        if pixels.shape[-1] > self.channels:
            pixels = (pixels @ _GREY)[..., None]
        return np.broadcast_to(pixels.round().clip(0, 255), self.shape).astype(np.uint8, order="C")

    def _kept_size(self, size: tuple[int, ...]) -> tuple[int, ...]:
        if self.resize == "crop_only":
            return self.shape[:2]
        if self.resize == "stretch" or size == self.shape[:2]:
            return size
        target = np.array(self.shape[:2], np.float32)
        kept = target * (np.array(size, np.float32) / target).min() * self.kept_share
        return tuple(kept.round().clip(min=1).astype(int))


def _centred(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Cuts out the middle, or pads with black."""
    top, left = np.maximum(np.subtract(image.shape[:2], (height, width)), 0) // 2
    image = image[top : top + height, left : left + width]
    missing = np.subtract((height, width, image.shape[2]), image.shape)
    return np.pad(image, np.c_[missing // 2, missing - missing // 2]) if missing.any() else image


@functools.lru_cache(maxsize=32)
def _resampling(old: int, new: int, interpolation: str) -> sparse.csr_array:
    """Returns the weights of the old pixels in each new one."""
    radius = 2 if interpolation == "bicubic" else 1
    step = 1 / (np.float32(new) / np.float32(old))
    stretch = max(step, np.float32(1))
    centres = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step
    first = np.ceil(centres - radius * stretch - 0.5)
    places = first + np.arange(2 * np.ceil(radius * stretch) + 1, dtype=np.float32)
    within = (places >= 0) & (places < old) & (places <= centres + radius * stretch - 0.5)
    distances = np.abs((places + 0.5 - centres) * (1 / stretch))
    weights = _keys_cubic(distances) if interpolation == "bicubic" else 1 - distances
    weights *= within & (distances < radius)
    weights *= 1 / weights.cumsum(axis=1)[:, -1:]  # summed in order, unlike by `sum`
    entries = np.nonzero(within)[0], places[within].astype(int)
    return sparse.csr_array((weights[within], entries), shape=(new, old))


def _keys_cubic(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)
