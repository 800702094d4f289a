"""Image files decoded within a graph, to the pixels that `predict` reads, or else refused."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kcl.backend.graph import Tensor
from kcl.pipelines.images.decoding import MAX_AT_FULL_SCALE, ORIENTATION_TAG
from kcl.pipelines.images.pixels import DARK, PALE, PixelRange, suits_eight_bits

_FORMATS = (
    "serving_bytes takes JPEG, PNG and WebP files, uncompressed BMP of 8, 24 or 32 bits, and GIF "
    f"without transparency, of at most {MAX_AT_FULL_SCALE:,} pixels."
)
_TAKEN = f"{_FORMATS} This file"
UNREADABLE = f"{_FORMATS} This file is none of those, is damaged, or lies outside the pixel_range."
_EXIF = b"Exif\0\0"
_NOWHERE = 2**40


class _File:
    """A file's bytes. Reading outside of them gives zeros."""

    def __init__(self, content: Tensor, pixel_range: PixelRange) -> None:
        self.content = content
        self.pixel_range = pixel_range
        self.bytes = tf.io.decode_raw(content + b"\0", tf.uint8)
        self.size = tf.size(self.bytes, tf.int64) - 1

    def read(self, at: Tensor, count: Tensor) -> Tensor:
        places = tf.cast(at, tf.int64)[..., None] + tf.range(count, dtype=tf.int64)
        return tf.cast(tf.gather(self.bytes, tf.clip_by_value(places, 0, self.size)), tf.int64)

    def number(self, at: Tensor, count: int, little: Tensor = False) -> Tensor:
        weights = tf.constant([256**power for power in range(count)], tf.int64)
        return tf.reduce_sum(self.read(at, count) * tf.where(little, weights, weights[::-1]), -1)

    def has(self, at: Tensor, text: bytes) -> Tensor:
        return tf.reduce_all(self.read(at, len(text)) == list(text), -1)

    def after(self, text: bytes) -> Tensor:
        """The place after its first occurrence, or beyond the end."""
        before = tf.raw_ops.StringSplitV2(input=self.content[None], sep=text, maxsplit=1).values[0]
        return tf.cast(tf.strings.length(before), tf.int64) + len(text)

    def chunk(self, start: int, wanted: Callable, size: Callable) -> Tensor:
        """The place of the first wanted one in a chain of chunks, or beyond the end."""
        return tf.while_loop(
            lambda at: (at < self.size) & ~wanted(at),
            lambda at: [at + size(at)],
            [tf.constant(start, tf.int64)],
        )[0]

    def opaque(self, rgba: Tensor) -> Tensor:
        alpha = tf.cast(rgba[..., 3:] // 256 ** (rgba.dtype.size - 1), tf.uint8)
        return _on_plain_ground(tf.concat([in_range(rgba[..., :3], self.pixel_range), alpha], -1))

    def checked(self, *rules: tuple[Tensor, str]) -> Tensor:
        """The content, which nothing can read before each rule is known to hold."""
        with tf.control_dependencies([tf.Assert(ok, [f"{_TAKEN} {why}."]) for ok, why in rules]):
            return tf.identity(self.content)


def rescaled(pixels: Tensor, low: float, high: float) -> Tensor:
    """As whole floats, with `low` at 0 and `high` at 255."""
    return tf.round((tf.cast(pixels, tf.float32) - low) * (255 / (high - low)))


def in_range(pixels: Tensor, pixel_range: PixelRange) -> Tensor:
    """uint8 or uint16 pixels as the uint8 that `predict` makes of them under this range."""
    if pixel_range is None or (pixels.dtype == tf.uint8 and not suits_eight_bits(pixel_range)):
        return pixels
    low, high = pixel_range
    scaled = rescaled(pixels, low, high)
    inside = tf.reduce_all((scaled >= 0) & (scaled <= 255))
    message = f"An image has pixels outside the learner's pixel_range of {low:g},{high:g}."
    with tf.control_dependencies([tf.Assert(inside, [message])]):
        return tf.cast(scaled, tf.uint8)


def scaled_back(pixel_range: PixelRange) -> np.ndarray:
    """For each uint8 value, the one that `in_range` brings nearest to it."""
    low, high = pixel_range if pixel_range and suits_eight_bits(pixel_range) else (0, 255)
    values = np.rint(np.linspace(low, high, 256))
    return np.clip(values, np.ceil(low), np.floor(high)).astype(np.uint8)


def decode(content: Tensor, pixel_range: PixelRange = None) -> Tensor:
    """Upright RGB."""
    file = _File(content, pixel_range)
    readers = [
        (file.has(0, b"\xff\xd8\xff"), _jpeg),
        (file.has(0, b"\x89PNG"), _png),
        (file.has(0, b"RIFF") & file.has(8, b"WEBP"), _webp),
        (file.has(0, b"BM"), _bmp),
        (file.has(0, b"GIF8"), _gif),
    ]
    matches = tf.stack([match for match, _ in readers])
    with tf.control_dependencies([file.checked((tf.reduce_any(matches), "is none of those"))]):
        which = tf.argmax(matches, output_type=tf.int32)
    image, exif = tf.switch_case(which, [lambda r=read: r(file) for _, read in readers])
    turn = _orientation(file, exif)
    image = tf.cond(turn >= 5, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    flips = tf.gather([[0, 0], [0, 1], [1, 1], [1, 0]], (turn - 1) % 4)
    return tf.ensure_shape(tf.reverse(image, tf.where(flips)[:, 0]), [None, None, 3])


def _orientation(file: _File, exif: Tensor) -> Tensor:
    """From 1 to 8, by the EXIF block at this place or else, as Pillow does, by XMP."""
    exif += tf.where(file.has(exif, _EXIF), tf.constant(len(_EXIF), tf.int64), 0)
    little = file.has(exif, b"II*\0")
    table = tf.where(
        little | file.has(exif, b"MM\0*"), exif + file.number(exif + 4, 4, little), _NOWHERE
    )
    entries = table + 2 + 12 * tf.range(file.number(table, 2, little))
    found = entries[file.number(entries, 2, little) == ORIENTATION_TAG][-1:]
    short, long = (file.number(found + 8, size, little) for size in (2, 4))
    tagged = tf.where(file.number(found + 2, 2, little) == 4, long, short)
    xmp = file.after(b"tiff:Orientation")
    written = tf.stack([file.has(xmp, b'="'), file.has(xmp, b">")])
    digits = file.number(xmp + tf.constant([2, 1], tf.int64), 1)[written] - ord("0")
    turn = tf.concat([tagged, digits, [1]], axis=0)[0]
    return tf.where((turn >= 1) & (turn <= 8), turn, 1)


def _small(height: Tensor, width: Tensor) -> tuple[Tensor, str]:
    pixels = tf.cast(height, tf.float64) * tf.cast(width, tf.float64)
    return pixels <= MAX_AT_FULL_SCALE, "is larger"


def _with_alpha(image: Tensor) -> Tensor:
    return tf.concat([image, tf.ones_like(image[..., :1]) * image.dtype.max], axis=-1)[..., :4]


def _jpeg(file: _File) -> tuple[Tensor, Tensor]:
    def size(at: Tensor) -> Tensor:
        marker = file.number(at, 2)
        segment = tf.where((marker >= 0xFFC0) & (marker < 0xFFFF), 2 + file.number(at + 2, 2), 1)
        return tf.where(marker == 0xFFDA, file.size, segment)  # the pixels begin

    exif = file.chunk(2, lambda at: file.has(at, b"\xff\xe1") & file.has(at + 4, _EXIF), size)
    height, width, channels = tf.unstack(tf.io.extract_jpeg_shape(file.content), 3)
    plain = channels < 4, file.after(b"Adobe") <= file.size
    content = file.checked(_small(height, width), (plain[0] | plain[1], "has unusual CMYK colours"))
    # TensorFlow's default method differs from Pillow's by up to 22 levels.
    image = tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")
    return in_range(image, file.pixel_range), exif + 4


def _png(file: _File) -> tuple[Tensor, Tensor]:
    def chunk(name: bytes) -> Tensor:
        return file.chunk(8, lambda at: file.has(at + 4, name), lambda at: 12 + file.number(at, 4))

    exif = chunk(b"eXIf")
    legible = (exif < file.size) | (file.after(b"Raw profile type exif") > file.size)
    small = _small(file.number(20, 4), file.number(16, 4))
    content = file.checked(small, (legible, "holds its EXIF as text"))
    transparent = (file.number(25, 1) >= 4) | (chunk(b"tRNS") < file.size)
    deep = file.number(24, 1) == 16

    def decoded(dtype: tf.DType) -> Tensor:
        return tf.cond(  # asked for an alpha channel that it lacks, TensorFlow garbles a palette
            transparent,
            lambda: tf.io.decode_png(content, 4, dtype),
            lambda: _with_alpha(tf.io.decode_png(content, 3, dtype)),
        )

    if file.pixel_range:
        image = tf.cond(
            deep, lambda: file.opaque(decoded(tf.uint16)), lambda: file.opaque(decoded(tf.uint8))
        )
        return image, exif + 8
    rgba = decoded(tf.uint8)
    lit = ~deep | (tf.reduce_max(rgba[..., :3]) > DARK)
    with tf.control_dependencies(
        [file.checked((lit, "has 16 bits and is too dim without a range"))]
    ):
        return _on_plain_ground(rgba), exif + 8


def _webp(file: _File) -> tuple[Tensor, Tensor]:
    def size(at: Tensor) -> Tensor:
        return 8 + (file.number(at + 4, 4, True) + 1) // 2 * 2

    rgba = _with_alpha(tf.io.decode_image(file.content, 0, expand_animations=False))
    return file.opaque(rgba), file.chunk(12, lambda at: file.has(at, b"EXIF"), size) + 8


def _bmp(file: _File) -> tuple[Tensor, Tensor]:
    """TensorFlow's own decoder ignores the palette."""
    start, header, width, height = (file.number(at, 4, True) for at in (10, 14, 18, 22))
    bits = file.number(28, 2, True)
    top_down = height >= 2**31
    height = tf.where(top_down, 2**32 - height, height)
    stride = (width * bits + 31) // 32 * 4
    plain = (header >= 40) & (file.number(30, 4) == 0) & tf.reduce_any(bits == [8, 24, 32])
    whole = (start + height * stride <= file.size) & (start >= 14 + header) & (height * width > 0)
    rules = (plain, "is another kind of BMP"), _small(height, width), (whole, "is damaged")
    with tf.control_dependencies([file.checked(*rules)]):
        rows = tf.reshape(file.bytes[start : start + height * stride], [height, stride])
    rows = tf.cond(top_down, lambda: rows, lambda: rows[::-1])
    values = tf.reshape(rows[:, : width * bits // 8], [height, width, -1])
    entries = 14 + header + 4 * tf.range(256, dtype=tf.int64)
    palette = tf.cast(file.read(tf.where(entries < start, entries, file.size), 3), tf.uint8)
    indices = tf.cast(values[..., 0], tf.int32)
    colours = tf.cond(bits == 8, lambda: tf.gather(palette, indices), lambda: values[..., :3])
    return in_range(colours[..., ::-1], file.pixel_range), file.size


def _gif(file: _File) -> tuple[Tensor, Tensor]:
    """TensorFlow and Pillow differ on all that the first frame leaves uncovered."""
    control = file.after(b"\x21\xf9\x04")
    frame = file.after(b",\0\0\0\0")
    covered = (file.number(control, 1) % 2 == 0) & (file.number(frame, 4) == file.number(6, 4))
    small = _small(file.number(6, 2, True), file.number(8, 2, True))
    content = file.checked(small, (covered, "is a GIF with transparent parts"))
    image = tf.io.decode_image(content, 3, expand_animations=False)
    return in_range(image, file.pixel_range), file.size


def _on_plain_ground(rgba: Tensor) -> Tensor:
    """Lays an image on white or on black, as `PixelReader` does."""
    colours = tf.cast(rgba[..., :3], tf.int32)
    alpha = tf.cast(rgba[..., 3:], tf.int32)
    alpha = tf.where(tf.reduce_max(alpha) == 0, 255, alpha)  # then the channel is just unused
    pale = tf.reduce_all((colours >= PALE) | (alpha == 0))
    blended = colours * alpha + tf.where(pale, 0, 255) * (255 - alpha)
    return tf.cast((blended + 127) // 255, tf.uint8)
