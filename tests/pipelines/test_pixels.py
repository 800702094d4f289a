"""Files, Pillow images and arrays of one picture give the same pixels."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

from kcl import InputError
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.images import decoding
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.images.pixels import PixelReader
from tests.helpers import digits, write_folder

GREY = digits([3], 1)[0][0, :, :6, 0]
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])
AS_RGB = np.dstack([GREY] * 3)


def encoded(image, format="PNG", **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def deep(pixels, white):
    return np.rint(pixels * (white / 255)).astype(np.uint16)


def read(image, pixel_range=None):
    pixels = (reader := PixelReader(pixel_range))(image)
    reader.check()
    return pixels


def long_comment():
    (info := PngImagePlugin.PngInfo()).add_text("Comment", "x" * 3_000_000, zip=True)
    return info


def twelve_bit_pgm():
    return b"P5 6 8 4095\n" + deep(GREY, 4095).astype(">u2").tobytes()


FORMS = {
    "ppm": (lambda: encoded(COLOUR, "PPM"), None, COLOUR),
    "16-bit pgm": (lambda: encoded(deep(GREY, 65535), "PPM"), None, AS_RGB),
    "12-bit pgm": (twelve_bit_pgm, None, AS_RGB),
    "12-bit pgm in its range": (twelve_bit_pgm, (0, 4095), AS_RGB),
    "16-bit white is zero": (
        lambda: encoded(~deep(GREY, 65535), "TIFF", tiffinfo={262: 0}),
        None,
        AS_RGB,
    ),
    "jpeg 2000": (lambda: encoded(COLOUR, "JPEG2000"), None, COLOUR),
    "float tiff": (lambda: encoded(GREY / np.float32(255), "TIFF"), (0, 1), AS_RGB),
    "float tiff to 255": (lambda: encoded(GREY.astype(np.float32), "TIFF"), None, AS_RGB),
    "signed tiff": (lambda: encoded(GREY.astype(np.int32) - 100, "TIFF"), (-100, 155), AS_RGB),
    "12-bit grey": (lambda: encoded(deep(GREY, 4095)), (0, 4095), AS_RGB),
    "12-bit colour": (lambda: tf.io.encode_png(deep(COLOUR, 4095)).numpy(), (0, 4095), COLOUR),
    "16-bit colour": (lambda: tf.io.encode_png(deep(COLOUR, 65535)).numpy(), None, COLOUR),
    "8 bits beside floats": (lambda: encoded(COLOUR), (0, 1), COLOUR),
    "8 bits beside 12": (lambda: encoded(COLOUR), (0, 4095), COLOUR),
    "8 bits in a range": (lambda: encoded(GREY // 3), (0, 85), AS_RGB // 3 * 3),
    "black ink": (lambda: encoded(np.dstack([0 * AS_RGB, GREY])), None, 255 - AS_RGB),
    "white ink": (lambda: encoded(np.dstack([0 * GREY + 255, GREY])), None, AS_RGB),
    "ink in an array": (lambda: np.dstack([0 * AS_RGB, GREY]), None, 255 - AS_RGB),
    "unused alpha": (lambda: np.dstack([COLOUR, 0 * GREY]), None, COLOUR),
    "palette in memory": (lambda: Image.fromarray(COLOUR).quantize(), None, COLOUR),
    "cmyk in memory": (lambda: Image.fromarray(COLOUR).convert("CMYK"), None, COLOUR),
    "large profile": (lambda: encoded(COLOUR, icc_profile=bytes(3_000_000)), None, COLOUR),
    "long comment": (lambda: encoded(COLOUR, pnginfo=long_comment()), None, COLOUR),
    "broken exif": (lambda: encoded(COLOUR, exif=b"Exif\0\0nonsense"), None, COLOUR),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_pixels(name):
    make, pixel_range, expected = FORMS[name]
    np.testing.assert_array_equal(read(make(), pixel_range), expected)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_rotation_is_applied_once_in_a_file_and_in_memory(format):
    (exif := Image.Exif())[0x0112] = 6
    file = encoded(np.rot90(COLOUR), format, exif=exif)
    for image in (file, Image.open(io.BytesIO(file))):
        np.testing.assert_array_equal(read(image), COLOUR)


def test_a_rotation_is_found_beside_a_tag_of_the_wrong_type():
    tags = struct.pack("<HHIIHHI4s", 0x0112, 3, 1, 3, 0x011B, 2, 4, b"300")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)
    np.testing.assert_array_equal(read(encoded(COLOUR[::-1, ::-1], exif=exif)), COLOUR)


@pytest.mark.parametrize(
    ("make", "pixel_range"),
    [
        (lambda: encoded(GREY / np.float32(255), "TIFF"), None),
        (lambda: encoded(GREY * np.float32(9), "TIFF"), None),
        (lambda: encoded(deep(GREY, 4095)), None),
        (lambda: tf.io.encode_png(deep(COLOUR, 1023)).numpy(), None),
        (lambda: encoded(deep(GREY, 65535)), (0, 4095)),
        (lambda: COLOUR / 255, (0, 255)),
        (lambda: COLOUR.astype(np.uint16), (0, 65535)),
    ],
)
def test_a_range_that_would_ruin_the_images_is_refused(make, pixel_range):
    with pytest.raises(InputError, match="pixel_range"):
        read(make(), pixel_range)


def test_a_dark_or_flat_image_among_others_is_no_reason_to_refuse():
    reader = PixelReader()
    for white in (300, 65535):
        reader(encoded(deep(GREY, white)))
    reader.check()
    assert not read(np.zeros((4, 4)), (0, 1)).any()


@pytest.mark.parametrize(
    ("name", "content"),
    [("scan", bytes(128) + b"DICM" + bytes(9)), ("a.bin", b"8BPS" + bytes(99)), ("b.exr", b"?")],
)
def test_an_image_that_cannot_be_read_is_not_taken_for_a_note(name, content, tmp_path):
    (write_folder(tmp_path, [GREY, GREY], "ab") / "a" / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} .corrupt, or in a format"):
        load(tmp_path, FormatRequest())


def test_a_heic_file():
    """The file is `Image.fromarray(AS_RGB).resize((48, 64), 0)`, as libheif encodes it."""
    pixels = read(Path(__file__).with_name("digit.heic"))
    np.testing.assert_allclose(pixels[4::8, 4::8], AS_RGB, atol=4)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_very_large_photo_is_read_at_a_quarter_of_its_sides(format, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_AT_FULL_SCALE", 1000)
    photo = encoded(AS_RGB.repeat(8, axis=0).repeat(8, axis=1), format, quality=100)
    np.testing.assert_allclose(read(photo), AS_RGB.repeat(2, axis=0).repeat(2, axis=1), atol=1)
