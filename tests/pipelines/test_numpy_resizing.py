"""Prediction without TensorFlow sees the pixels that learning saw."""

import numpy as np
import pytest

from kcl.pipelines.images.image_format import ImageFormat
from kcl.prediction.resizing import NumpyFormat


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("resize", ["stretch", "crop", "crop_margin", "crop_only"])
def test_numpy_resizes_as_tensorflow_does(resize, interpolation):
    random = np.random.default_rng(0)
    for channels in (1, 3):
        format = ImageFormat(12, 16, channels, resize, interpolation)
        for _ in range(12):
            shape = (*random.integers(1, 70, 2), random.choice([1, 3]))
            image = random.integers(0, 256, shape, np.uint8)
            ours = NumpyFormat(**vars(format)).conform(image).astype(int)
            gaps = np.abs(ours - format.conform(image))
            assert gaps.max() <= 1
            assert gaps.mean() < 0.02
