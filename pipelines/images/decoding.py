"""From an image file or a Pillow image to its upright samples, at their full depth."""

import contextlib
import io
import struct
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000")
ORIENTATION_TAG = 0x0112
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


def decode(file: File) -> np.ndarray:
    """Whatever its extension says: uint8, uint16, int32 or float32, with 1, 3 or 4 channels."""
    with _opened(file) as image:
        low_bytes = _as_low_bytes(image)
        values = samples(image)
    if not low_bytes:
        return values
    with _opened(file) as image:
        image.tile = low_bytes
        return values.astype(np.uint16) << 8 | samples(image)


def samples(image: Image.Image) -> np.ndarray:
    image.load()
    turn = _TURNS.get(_orientation(image))
    upright = image if turn is None else image.transpose(turn)
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return np.asarray(upright).astype(np.uint16)[..., None]
    if image.mode in ("I", "F") or (image.mode == "L" and not image.has_transparency_data):
        return np.asarray(upright)[..., None]
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.asarray(upright if upright.mode == mode else upright.convert(mode))


def plain_jpeg_size(file: File) -> tuple[int, int] | None:
    """Height and width, if this is an upright JPEG in colour or grey."""
    with contextlib.suppress(OSError), Image.open(file, formats=["JPEG"]) as image:
        if image.mode in ("RGB", "L") and _orientation(image) not in _TURNS:
            return image.height, image.width
    return None


def _orientation(image: Image.Image) -> int:
    """Metadata that cannot be read says nothing, and costs no photo."""
    with contextlib.suppress(SyntaxError, ValueError, TypeError, OSError, struct.error):
        return int(image.getexif().get(ORIENTATION_TAG, 1))
    return 1


def _opened(file: File) -> ImageFile.ImageFile:
    try:
        image = Image.open(file, formats=FORMATS)
    except ValueError as error:  # Pillow's limit on metadata is global, and so the host's to set
        if "MAX_TEXT" not in str(error):
            raise
        image = Image.open(_png_without_text(file), formats=["PNG"])
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError(f"more than {MAX_PIXELS:,} pixels")
    return image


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
