"""From an image file or a Pillow image to its upright samples, at their full depth."""

import contextlib
import functools
import io
import struct
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pi_heif
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

MAX_PIXELS = 250_000_000
MAX_SIDE = 65_535  # as in a JPEG
MAX_AT_FULL_SCALE = 80_000_000  # a larger image is read at a quarter of its height and width
_LARGE = 30_000_000
_one_large_image = threading.Lock()
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000", "HEIF")
_JPEGS = ("JPEG", "MPO")
ORIENTATION_TAG = 0x0112
_PHOTOMETRIC_TAG = 262
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}

File = str | Path | io.BytesIO


def decode(
    file: File, white: float | None = None, least_jpeg_side: int | None = None
) -> np.ndarray:
    """Whatever its extension says: uint8, uint16, int32 or float32, with 1, 3 or 4 channels.

    `white` is the top of the range that the user has stated, if any. With `least_jpeg_side`, a
    JPEG is read at the smallest scale that leaves both of its sides that long.
    """
    with _opened(file) as image:
        too_large = image.width * image.height > MAX_AT_FULL_SCALE
        if image.format in _JPEGS:
            _reduce(image, least_jpeg_side)
            too_large = False
        is_large = image.width * image.height > _LARGE
        with _one_large_image if is_large else contextlib.nullcontext():
            if is_large and isinstance(image, TiffImageFile):
                # Pillow would apply its own, lower limit again as it makes room for the pixels.
                image.im = Image.new(
                    image.mode, (image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH])
                ).im
            values = _at_full_depth(image, file, white)
            return _quartered(values) if too_large else values


def pixels_to_decode(file: File, least_jpeg_side: int | None = None) -> int:
    """Counts the pixels that `decode` would hold in memory, from the file's header alone."""
    with _opened(file) as image:
        whole = image.width * image.height
        if image.format not in _JPEGS:
            return whole
        _reduce(image, least_jpeg_side)
        # A progressive JPEG's coefficients are held at full scale, in a quarter of a pixel's bytes.
        return max(image.width * image.height, whole // 4 if image.info.get("progressive") else 0)


def _reduce(jpeg: ImageFile.ImageFile, least_side: int | None) -> None:
    too_large = jpeg.width * jpeg.height > MAX_AT_FULL_SCALE
    side = min(jpeg.size) // 4 if too_large else min(jpeg.size)
    side = max(min(side, least_side or side), 1)
    jpeg.draft(None, (side, side))


def _at_full_depth(image: ImageFile.ImageFile, file: File, white: float | None) -> np.ndarray:
    low_bytes = _as_low_bytes(image)
    stretched_from = _stretched_from(image)
    values = samples(image)
    top = np.iinfo(values.dtype).max if stretched_from else 0
    if white is not None and white < top and stretched_from < top:  # it means the file's own values
        return np.rint(values * (stretched_from / top)).astype(values.dtype)
    if not low_bytes:
        return values
    with _opened(file) as again:
        again.tile = low_bytes
        values = values.astype(np.uint16)
        values <<= 8
        values |= samples(again)
        return values


def _stretched_from(image: ImageFile.ImageFile) -> int:
    """A PGM's or PPM's largest value, where Pillow stretches that to 255 or 65,535. Else 0."""
    if image.format != "PPM" or image.mode not in ("I", "L", "RGB"):
        return 0
    [tile] = image.tile
    return int(tile.args[-1]) if tile.codec_name != "raw" and isinstance(tile.args, tuple) else 0


def _quartered(values: np.ndarray) -> np.ndarray:
    """The mean of each block of four by four pixels."""
    height = len(values) // 4 * 4
    width = values.shape[1] // 4 * 4
    total = np.zeros((height // 4, width // 4, values.shape[2]), np.float32)
    for row, column in np.ndindex(4, 4):
        total += values[row:height:4, column:width:4]
    return (total / 16 if values.dtype.kind == "f" else np.rint(total / 16)).astype(values.dtype)


def samples(image: Image.Image) -> np.ndarray:
    image.load()
    turn = _TURNS.get(_orientation(image))
    upright = image if turn is None else image.transpose(turn)
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        values = np.asarray(upright).astype(np.uint16)[..., None]
        # Pillow turns such a TIFF round only if it has up to eight bits.
        white_is_zero = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == 0
        return ~values if white_is_zero else values
    if image.mode in ("I", "F") or (image.mode == "L" and not image.has_transparency_data):
        return np.asarray(upright)[..., None]
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.asarray(upright if upright.mode == mode else upright.convert(mode))


def has_a_known_format(file: File) -> bool:
    with contextlib.suppress(UnidentifiedImageError, ValueError), _identified(file, FORMATS):
        return True
    return False


def plain_jpeg_size(file: File) -> tuple[int, int] | None:
    """Height and width, if this is an upright JPEG in colour or grey."""
    with contextlib.suppress(OSError), _identified(file, ["JPEG"]) as image:
        at_full_scale = image.width * image.height <= MAX_AT_FULL_SCALE
        if at_full_scale and image.mode in ("RGB", "L") and _orientation(image) not in _TURNS:
            return image.height, image.width
    return None


def _orientation(image: Image.Image) -> int:
    """Metadata that cannot be read says nothing, and costs no photo."""
    with contextlib.suppress(SyntaxError, ValueError, TypeError, OSError, struct.error):
        return int(image.getexif().get(ORIENTATION_TAG, 1))
    return 1


def _opened(file: File) -> ImageFile.ImageFile:
    try:
        image = _identified(file, FORMATS)
    except ValueError as error:  # Pillow's limit on metadata is global, and so the host's to set
        if "MAX_TEXT" not in str(error):
            raise
        image = _identified(_png_without_text(file), ["PNG"])
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
        image.close()
        raise Image.DecompressionBombError(
            f"more than {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} a side"
        )
    return image


def _identified(file: File, formats: Sequence[str]) -> ImageFile.ImageFile:
    """`Image.open` without its limit on pixels, which is lower than ours and the host's to set."""
    if isinstance(file, io.BytesIO):
        start = file.getvalue()[:16]
    else:
        with Path(file).open("rb") as opened:
            start = opened.read(16)
    for format in formats:
        opener, accepts = _openers()[format]
        if accepts(start) is True:
            if isinstance(file, io.BytesIO):
                file.seek(0)
            with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
                return opener(file)
    raise UnidentifiedImageError


@functools.cache
def _openers() -> dict[str, Any]:
    """HEIF is not registered with Pillow, where it would change the host program too."""
    Image.init()
    return {**Image.OPEN, "HEIF": (pi_heif.HeifImageFile, lambda start: start[4:8] == b"ftyp")}


def _png_without_text(file: File) -> io.BytesIO:
    content = file.getvalue() if isinstance(file, io.BytesIO) else Path(file).read_bytes()
    kept = [content[:8]]
    start = 8
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] not in (b"iCCP", b"tEXt", b"zTXt", b"iTXt"):
            kept.append(content[start:end])
        start = end
    return io.BytesIO(b"".join(kept))


def _as_low_bytes(image: ImageFile.ImageFile) -> list:
    """Of 16-bit colour, Pillow reads the high bytes. With these tiles it reads the others."""
    tiles = []
    for tile in image.tile:
        layout, *rest = tile.args if isinstance(tile.args, tuple) else [tile.args]
        channels, _, depth = str(layout).partition(";")
        if channels not in ("RGB", "RGBA") or depth not in _OTHER_BYTE:
            return []
        layout = f"{channels};{_OTHER_BYTE[depth]}"
        tiles.append(tile._replace(args=(layout, *rest) if rest else layout))
    return tiles
