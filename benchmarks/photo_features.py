"""Real photos' features, and a stand-in backbone that looks them up.

With it, each photo passes through the real backbone once, however many learners are taught it.
"""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

import kcl
from benchmarks.flowers import lookup_backbone, lookup_images
from kcl.encoders.spec import EncoderSpec
from kcl.options.network import NetworkOptions
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.sources import Source


def retaken(pixels: Image.Image, copy: int) -> Image.Image:
    """Copy 0 is the photo, 1 is brighter and encoded again, and 2 has lost 5% on two sides."""
    if copy == 1:
        file = io.BytesIO()
        ImageEnhance.Brightness(pixels).enhance(1.05).save(file, "JPEG", quality=85)
        return Image.open(file)
    if copy == 2:
        return pixels.crop((pixels.width // 20, pixels.height // 20, *pixels.size))
    return pixels


@dataclass(frozen=True)
class Photos:
    """Photo i of n has its near-copies, if there are any, in rows i + n and i + 2n."""

    features: np.ndarray
    labels: np.ndarray

    @classmethod
    def read(
        cls, folder: Path, backbone: str, *, per_class: int, copies: int = 1, **network: Any
    ) -> "Photos":
        options = NetworkOptions(backbone, freeze_backbone=True, **network)
        spec = EncoderSpec.of(options, None, None)
        source = load(folder, spec.request).train
        classes = [np.flatnonzero(source.labels == label) for label in np.unique(source.labels)]
        source = source.take(np.concatenate([rows[:per_class] for rows in classes]))
        count = len(source)

        def photo(row: int) -> np.ndarray:
            copy, original = divmod(row, count)
            return np.array(retaken(Image.open(source.name_of(original)).convert("RGB"), copy))

        labels = np.tile(source.labels, copies)
        encoder = spec.build(source, seed=0)
        encoder.cache_features("shared")
        features = encoder.embed_all(Source.from_loader(photo, labels, source.format))
        return cls(features, labels)

    def learner(self, **options: Any) -> kcl.Learner:
        """Its backbone takes the one-pixel images of `data`."""
        return kcl.Learner.create(lookup_backbone(self.features), input_range=(0, 255), **options)

    def data(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return lookup_images(rows), self.labels[rows]
