"""Real photos' features, and a stand-in backbone that reads them from an image.

With it, each photo passes through the real backbone once, however many learners are taught it.
"""

import functools
import io
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from PIL import Image, ImageEnhance

import kcl
from kcl.encoders.encoder import Encoder
from kcl.encoders.spec import EncoderSpec
from kcl.options.defaults import network_for_learner
from kcl.options.learner import DEFAULT_BACKBONE
from kcl.pipelines.datasets.loading import load_named
from kcl.pipelines.sources import Data, Source, rank_among_equals

LARGEST_FEATURE = 32


def retaken(pixels: Image.Image, copy: int) -> Image.Image:
    """Copy 0 is the photo, 1 is brighter and encoded again, and 2 has lost 5% on two sides."""
    if copy == 1:
        file = io.BytesIO()
        ImageEnhance.Brightness(pixels).enhance(1.05).save(file, "JPEG", quality=85)
        return Image.open(file)
    if copy == 2:
        return pixels.crop((pixels.width // 20, pixels.height // 20, *pixels.size))
    return pixels


@functools.cache
def _spec() -> EncoderSpec:
    return EncoderSpec.of(network_for_learner({"backbone": DEFAULT_BACKBONE}), None, None)


@functools.cache
def _encoder() -> Encoder:
    encoder = _spec().build(
        Source.blank(0, _spec().request.settle({(1, 1, 3)})), 0, weights_stay=True
    )
    encoder.cache_features("shared")
    return encoder


def data_set(name: str) -> Data:
    """Loads a folder, or a data set of tensorflow-datasets."""
    return load_named(name, _spec().request)


def as_images(features: np.ndarray) -> np.ndarray:
    """Writes each feature as one pixel, in three digits of base 256."""
    levels = np.rint((features / LARGEST_FEATURE + 1) * 2**23).astype(np.int32)
    return np.stack([levels >> 16, levels >> 8 & 255, levels & 255], -1).astype(np.uint8)[:, None]


def learner_of_features(width: int = 384, **options: Any) -> kcl.Learner:
    reading = keras.layers.Dense(1)
    backbone = keras.Sequential([keras.Input((1, width, 3)), reading, keras.layers.Flatten()])
    digits = np.array([[2**16], [2**8], [1]]) * LARGEST_FEATURE / 2**23
    reading.set_weights([digits, np.array([-LARGEST_FEATURE])])
    return kcl.Learner.create(backbone, input_range=(0, 255), **options)


@dataclass(frozen=True)
class Photos:
    """Photo i of n has its near-copies, if there are any, in rows i + n and i + 2n."""

    features: np.ndarray
    labels: np.ndarray
    copies: int = 1

    @classmethod
    def of(cls, source: Source, per_class: int | None = None, copies: int = 1) -> "Photos":
        """Takes the default backbone's features, in bfloat16 where the CPU has it."""
        source = source.take(
            np.flatnonzero(rank_among_equals(source.labels) < (per_class or np.inf))
        )
        files = source.paths()

        def photo(row: int) -> np.ndarray:
            copy, original = divmod(row, len(files))
            return np.array(retaken(Image.open(files[original]).convert("RGB"), copy))

        if copies > 1:
            source = Source.from_loader(photo, np.tile(source.labels, copies), source.format)
        with _encoder().frozen_in("mixed_bfloat16"):
            return cls(_encoder().embed_all(source), source.labels, copies)

    def shuffled(self, seed: int) -> np.ndarray:
        """Returns the photos in random order, with a row for each class."""
        labels = self.labels[: len(self.labels) // self.copies]
        by_class = np.argsort(labels, kind="stable").reshape(labels.max() + 1, -1)
        return np.random.default_rng(seed).permuted(by_class, axis=1)

    def with_copies(self, rows: np.ndarray) -> np.ndarray:
        return (rows + len(self.labels) // self.copies * np.arange(self.copies)[:, None]).ravel()

    def data(self, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        return as_images(self.features[rows]), self.labels[rows]
