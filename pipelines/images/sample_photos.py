"""JPEG files of ImageNet's usual size for timing, cut from a few larger photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

_WIDTH = 500
_HEIGHT = 375


def write_sample_photos(root: Path, count: int, originals: Sequence[Image.Image]) -> Path:
    """A folder of two classes, in which hardly two images are alike."""
    random = np.random.default_rng(0)
    for index in range(count):
        original = originals[index % len(originals)]
        left = int(random.integers(original.width - _WIDTH))
        top = int(random.integers(original.height - _HEIGHT))
        folder = root / str(index % 2)
        folder.mkdir(parents=True, exist_ok=True)
        part = original.crop((left, top, left + _WIDTH, top + _HEIGHT))
        part.save(folder / f"{index}.jpg", quality=90)
    return root
