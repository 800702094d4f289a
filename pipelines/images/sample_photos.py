"""JPEG files of ImageNet's usual size for timing, cut from scikit-learn's two sample photos."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

_SIZE = (500, 375)


def write_sample_photos(root: Path, count: int) -> Path:
    """A folder of two classes, in which hardly two images are alike."""
    originals, random = load_sample_images().images, np.random.default_rng(0)
    for index in range(count):
        folder, original = root / str(index % 2), Image.fromarray(originals[index % 2])
        left, top = (int(random.integers(a - b)) for a, b in zip(original.size, _SIZE, strict=True))
        folder.mkdir(parents=True, exist_ok=True)
        part = original.crop((left, top, left + _SIZE[0], top + _SIZE[1]))
        part.save(folder / f"{index}.jpg", quality=90)
    return root
