"""Synthetic images for checks that have no data at hand."""

from dataclasses import replace

import numpy as np

from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Source


def probe_images(format: ImageFormat) -> Source:
    """A few blotchy images, from dark to bright, on which two networks can be compared."""
    random = generator(0, "probes")
    brightness = np.linspace(60, 255, 8)[:, None, None, None]
    coarse = random.random((8, 6, 6, format.channels)) ** 2 * brightness
    stretched = replace(format, resize="stretch").conform(coarse.astype(np.uint8))
    return Source.from_array(stretched, np.zeros(8, np.int32), format)
