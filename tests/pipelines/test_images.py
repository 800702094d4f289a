from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_images

from kcl.pipelines import images
from kcl.pipelines.images import FormatRequest, ImageFormat

SIDES = st.integers(1, 40)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@given(SIDES, SIDES, st.sampled_from([1, 3]), st.sampled_from([(), (0,), (2,)]))
def test_resizing_gives_the_pixels_of_tensorflows_own(
    interpolation, height, width, channels, batch
):
    pixels = np.random.default_rng(0).integers(256, size=(*batch, height, width, channels))
    pixels, format = pixels.astype(np.uint8), ImageFormat(9, 14, channels, "stretch", interpolation)
    expected = tf.image.resize(pixels, (9, 14), interpolation, antialias=True).numpy()
    np.testing.assert_array_equal(format.conform(pixels), expected.round().clip(0, 255))


def test_photos_of_any_size_share_one_trace():
    format, before = ImageFormat(5, 6, 3, "crop"), images._traced_fit.cache_info().misses
    for side in range(7, 20):
        format.conform(np.zeros((side, 30, 3), np.uint8))
    assert images._traced_fit.cache_info().misses == before + 1


def test_a_presets_crop_and_interpolation_are_pillows():
    photo = load_sample_images().images[0][:400, :600]
    theirs = Image.fromarray(photo).crop((110, 10, 490, 390)).resize((224, 224), Image.BICUBIC)
    format = ImageFormat(224, 224, 3, "crop", "bicubic", 0.95)

    def gap(**changes):
        return np.abs(replace(format, **changes).conform(photo) - np.int32(theirs)).mean()

    assert gap() < 0.3
    assert min(gap(interpolation="bilinear"), gap(central_share=None)) > 1
    assert FormatRequest.exactly(format).settle({photo.shape}) == format
