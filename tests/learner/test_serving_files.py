"""The export reads a file as `predict` does, or refuses it and names the formats that it takes."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kcl
from kcl.exports import serving_files
from kcl.pipelines.images.pixels import PixelReader
from tests.helpers import write_folder
from tests.learner.conftest import named, new_learner
from tests.pipelines.test_pixels import COLOUR, GREY, deep, encoded

PALETTE, CUT_OUT = Image.fromarray(COLOUR).quantize(7), np.dstack([COLOUR, GREY])


@pytest.fixture(scope="module")
def decode():
    traced = tf.function(serving_files.decode, autograph=False)
    return traced.get_concrete_function(tf.TensorSpec([], tf.string))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("byte_order", "<>")
def test_every_rotation(format, byte_order, decode):
    for turn in range(10):
        exif = Image.Exif()
        exif.endian, exif[0x010F], exif[0x0112] = byte_order, "A maker", turn
        file = encoded(COLOUR, format, exif=exif)
        np.testing.assert_array_equal(decode(tf.constant(file)), PixelReader()(file))


TAKEN = {
    "xmp": lambda: encoded(COLOUR, "JPEG", xmp=b'<x tiff:Orientation="8"/>'),
    "broken exif": lambda: encoded(COLOUR, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\xff"),
    "grey progressive jpeg": lambda: encoded(GREY, "JPEG", progressive=True),
    "alpha png": lambda: encoded(CUT_OUT),
    "white ink": lambda: encoded(np.dstack([0 * GREY + 255, GREY])),
    "small palette": lambda: encoded(PALETTE),
    "transparent palette": lambda: encoded(PALETTE, transparency=1),
    "16-bit png": lambda: encoded(deep(GREY, 65535)),
    "alpha webp": lambda: encoded(CUT_OUT, "WEBP", lossless=True),
    "bmp": lambda: encoded(COLOUR, "BMP"),
    "32-bit bmp": lambda: encoded(CUT_OUT, "BMP"),
    "palette bmp": lambda: encoded(PALETTE, "BMP"),
    "gif": lambda: encoded(PALETTE, "GIF"),
}
REFUSED = {
    "empty": lambda: b"",
    "tiff": lambda: encoded(COLOUR, "TIFF"),
    "1-bit bmp": lambda: encoded(GREY > 99, "BMP"),
    "cut bmp": lambda: encoded(COLOUR, "BMP")[:-9],
    "transparent gif": lambda: encoded(PALETTE, "GIF", transparency=1),
    "dim png": lambda: encoded(deep(GREY, 4095)),
    "huge png": lambda: encoded(COLOUR)[:16] + b"\0\1\0\0" * 2 + encoded(COLOUR)[24:],
}


@pytest.mark.parametrize("name", TAKEN)
def test_the_same_pixels(name, decode):
    file = TAKEN[name]()
    np.testing.assert_array_equal(decode(tf.constant(file)), PixelReader()(file))


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_formats(name, decode):
    with pytest.raises(tf.errors.InvalidArgumentError, match="takes JPEG, PNG and WebP"):
        decode(tf.constant(REFUSED[name]()))


@pytest.mark.parametrize(("top", "dtype"), [(8191, np.uint16), (100, np.uint8)])
def test_a_learner_and_its_export_remember_the_pixel_range(top, dtype, tmp_path):
    images, names = named(range(3), 4)
    deep = np.rint(images * (top / 255)).astype(dtype)
    first = new_learner()
    first.learn(write_folder(tmp_path / "photos", deep, names), pixel_range=(0, top))
    first.save(tmp_path / "state")
    learner, files = kcl.Learner.load(tmp_path / "state"), sorted(tmp_path.rglob("*.png"))
    expected = first.predict(files, pixel_range=(0, top))
    assert learner.predict(files) == expected
    assert learner.learn((deep, names)).already_learned
    if dtype == np.uint16:  # ordinary images stay as they are
        assert learner.predict(images) == first.predict(images, pixel_range=(0, 255))

    assert learner.export(tmp_path / "out")["pixel_range"] == (0, top)
    serve = tf.saved_model.load(str(tmp_path / "out")).signatures["serving_bytes"]
    served = serve(image_bytes=tf.constant([file.read_bytes() for file in files]))
    np.testing.assert_allclose(served["score"], [each.score for each in expected], atol=1e-4)
