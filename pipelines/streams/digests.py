"""Knowing an image by its pixels."""

import hashlib
from dataclasses import replace

import numpy as np

from kcl.pipelines.sources import Source
from kcl.pipelines.streams.reading import arrays_in_order


def digests(images: np.ndarray) -> np.ndarray:
    """Sixteen bytes for each image."""
    return np.array([hashlib.sha256(image.tobytes()).digest()[:16] for image in images], "V16")


def with_digests(source: Source) -> Source:
    if source.digests is not None:
        return source
    parts = [digests(images) for images, _ in arrays_in_order(source)]
    return replace(source, digests=np.concatenate([np.zeros(0, "V16"), *parts]))
