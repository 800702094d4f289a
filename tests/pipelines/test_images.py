import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_images

from kcl import InputError
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.images import pixels
from kcl.pipelines.images.decoding import ORIENTATION_TAG
from kcl.pipelines.images.graph_resizing import traced_fit
from kcl.pipelines.images.image_format import FormatRequest, ImageFormat
from kcl.pipelines.images.pixels import PixelReader

SIDES = st.integers(1, 40)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@given(SIDES, SIDES, st.sampled_from([1, 3]), st.sampled_from([(), (0,), (2,)]))
def test_resizing_gives_the_pixels_of_tensorflows_own(
    interpolation, height, width, channels, batch
):
    values = np.random.default_rng(0).integers(256, size=(*batch, height, width, channels))
    values, format = values.astype(np.uint8), ImageFormat(9, 14, channels, "stretch", interpolation)
    expected = tf.image.resize(values, (9, 14), interpolation, antialias=True).numpy()
    np.testing.assert_array_equal(format.conform(values), expected.round().clip(0, 255))


def test_photos_of_any_size_share_one_trace():
    format, before = ImageFormat(5, 6, 3, "crop"), traced_fit.cache_info().misses
    for side in range(7, 20):
        format.conform(np.zeros((side, 30, 3), np.uint8))
    assert traced_fit.cache_info().misses == before + 1


def test_a_presets_crop_and_interpolation_are_pillows():
    photo = load_sample_images().images[0][:400, :600]
    theirs = Image.fromarray(photo).crop((110, 10, 490, 390)).resize((224, 224), Image.BICUBIC)
    format = ImageFormat(224, 224, 3, "crop", "bicubic", 0.95)

    def gap(**changes):
        return np.abs(replace(format, **changes).conform(photo) - np.int32(theirs)).mean()

    assert gap() < 0.3
    assert min(gap(interpolation="bilinear"), gap(central_share=None)) > 1
    assert FormatRequest.exactly(format).settle({photo.shape}) == format


def test_a_crop_that_is_cut_while_decoding_has_the_same_pixels(tmp_path, monkeypatch):
    photo = Image.fromarray(load_sample_images().images[1][100:231, 200:397])
    (turned := Image.Exif())[ORIENTATION_TAG] = 6
    (folder := tmp_path / "flower").mkdir()
    photo.save(folder / "plain.jpg")
    photo.save(folder / "full colour.jpg", subsampling=0, progressive=True)
    photo.save(folder / "halved colour.JPEG", subsampling=1)
    photo.convert("L").save(folder / "grey.jpg")
    photo.save(folder / "turned.jpg", exif=turned)
    photo.convert("CMYK").save(folder / "print.jpg")
    photo.save(folder / "misnamed.jpg", "PNG")
    source, rows = load(tmp_path, FormatRequest((24, 20), resize="crop")).train, np.arange(140) % 7
    crops = np.random.default_rng(0).uniform((0.08, 0.75, 0, 0), (1, 1.33, 1, 1), (140, 4))
    expected = [
        source.format.conform(PixelReader()(source.origins[r]), c)
        for r, c in zip(rows, crops, strict=True)
    ]
    by_pillow, decode = set(), pixels.decode
    monkeypatch.setattr(
        pixels, "decode", lambda file, **_: by_pillow.add(Path(file).stem) or decode(file)
    )
    np.testing.assert_array_equal(source.read(rows, crops), expected)
    assert by_pillow == {"turned", "print", "misnamed"}

    os.truncate(folder / "plain.jpg", 700)
    with pytest.raises(InputError, match=r"plain\.jpg"):
        source.read(rows, np.ones((140, 4)) * (1, 1.5, 0, 0))
