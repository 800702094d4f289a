"""The one way from a file, a Pillow image or an array to opaque uint8 pixels."""

import io
import os
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from kcl.errors import InputError, first_line
from kcl.pipelines.images.decoding import MAX_SIDE, decode, samples
from kcl.pipelines.mistaken_files import LFS_POINTER, is_lfs_pointer, kind_of_text

PixelRange = tuple[float, ...] | None
DARK = 15  # of 255: as bright as a 12-bit image gets in a 16-bit file
PALE = 240
_ROWS_AT_ONCE = 32


class UnknownFormat(InputError):
    """A file that is corrupt, is no image, or is one of a kind that cannot be read."""


class RememberedRange(tuple[float, ...]):
    """The range of a learner's earlier images. Later ones of eight bits may need none."""


def suits_eight_bits(pixel_range: PixelRange) -> bool:
    """False for one that must have been meant for other data, such as 0,1 or 0,4095."""
    low, high = pixel_range or (0, 0)
    return low >= 0 and 1 < high <= 255


def is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def content_if_open(image: Any) -> Any:
    """Returns the bytes of an open file, and anything else as it is."""
    if not (isinstance(image, io.IOBase) or hasattr(image, "readline")):
        return image
    content = image.read() if not isinstance(image, io.TextIOBase) else None
    if not content:
        raise InputError("An open file must be in binary mode, and not yet be read to its end.")
    return content


class PixelReader:
    """Reads the images of one call. `check` then refuses a range that has left them all blank."""

    def __init__(self, pixel_range: PixelRange = None, least_jpeg_side: int | None = None) -> None:
        self._range = pixel_range
        self._least_jpeg_side = least_jpeg_side
        self._blank: dict[bool, str] = {}  # an example of each outcome of scaling

    def __call__(self, image: Any) -> np.ndarray:
        """Of shape (height, width, 1 or 3). A file always gives 3 channels."""
        if isinstance(image, Image.Image):
            return self._of_samples(samples(image), "An image")
        if is_path(image) or isinstance(image, bytes):
            name = "An encoded image" if isinstance(image, bytes) else os.fspath(image)
            decoded = _decoded(image, name, self._range, self._least_jpeg_side)
            pixels = self._of_samples(decoded, name)
            return pixels if pixels.shape[-1] == 3 else pixels.repeat(3, axis=-1)
        values = _as_array(image)
        if self._range is None and values.dtype != np.uint8:
            raise InputError(
                f"The images are {values.dtype}, so their range must be stated: "
                "set pixel_range, for example to 0,1 or 0,255."
            )
        return _opaque(self._scaled(values, "An array") if self._applies_to(values) else values)

    def _applies_to(self, values: np.ndarray) -> bool:
        if not isinstance(self._range, RememberedRange) or values.dtype != np.uint8:
            return self._range is not None
        is_mask = values.max() <= self._range[1] <= 1
        return bool(is_mask or suits_eight_bits(self._range))

    def _of_samples(self, values: np.ndarray, name: str) -> np.ndarray:
        unmeant = values.dtype == np.uint8 and not suits_eight_bits(self._range)
        if unmeant or values.shape[-1] < 4:
            return _opaque(values if unmeant else self._scaled(values, name))
        alpha = values[..., 3:] >> 8 * (values.itemsize - 1)  # it has the file's own range
        return _opaque(np.dstack([self._scaled(values[..., :3], name), alpha.astype(np.uint8)]))

    def _scaled(self, values: np.ndarray, name: str) -> np.ndarray:
        low, high = self._range or (0, 255)
        if self._range is None and values.dtype == np.uint16:
            scaled = values >> 8
        else:
            scaled = values.astype(np.float32)
            scaled -= low
            scaled *= 255 / (high - low)
            np.rint(scaled, out=scaled)
        darkest = scaled.min()
        brightest = scaled.max()
        if not 0 <= darkest <= brightest <= 255:
            kind = "stated" if self._range else "assumed"
            raise InputError(
                f"{name} has pixels from {values.min():g} to {values.max():g}, outside the {kind} "
                f"pixel_range of {low:g},{high:g}. Correct the range or the data."
            )
        blank = bool(brightest - darkest <= 1 or (self._range is None and brightest <= DARK))
        if blank not in self._blank and values.min() < values.max():
            self._blank[blank] = f"{name} has pixels from {values.min():g} to {values.max():g}"
        return scaled.astype(np.uint8)

    @property
    def all_blank(self) -> bool:
        return self._blank.keys() == {True}

    def check(self) -> None:
        if self.all_blank:
            raise InputError(
                f"{self._blank[True]}, and all such images would be as good as blank. "
                "Set pixel_range to their black and white, such as 0,1 or 0,4095."
            )


def _decoded(
    image: Any, name: str, pixel_range: PixelRange, least_jpeg_side: int | None
) -> np.ndarray:
    try:
        file = io.BytesIO(image) if isinstance(image, bytes) else image
        white = pixel_range[1] if pixel_range else None
        return decode(file, white=white, least_jpeg_side=least_jpeg_side)
    except UnidentifiedImageError:
        if is_path(image) and is_lfs_pointer(image):
            raise UnknownFormat(f"{name} ({LFS_POINTER})") from None
        if isinstance(image, bytes) and (text := kind_of_text(image)):
            raise UnknownFormat(f"{name} ({text}, where the file's own bytes belong)") from None
        raise UnknownFormat(f"{name} (corrupt, or in a format that cannot be read)") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        reason = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{name} ({reason})") from error


def _as_array(image: Any) -> np.ndarray:
    try:
        values = np.asarray(image)
    except (ValueError, TypeError) as error:
        raise InputError(f"An image is no array of numbers ({first_line(error)}).") from error
    if values.dtype.kind in "OUSMm":
        raise InputError(
            f"Expected images as paths, Pillow images or arrays. Received {type(image).__name__}."
        )
    shaped = values[..., None] if values.ndim == 2 else values
    if shaped.ndim != 3 or shaped.shape[-1] not in (1, 3, 4) or not shaped.size:
        raise InputError(
            "Expected images of shape (height, width) or (height, width, channels) with 1, 3 or "
            f"4 channels. Received one of shape {values.shape}."
        )
    if max(shaped.shape) > MAX_SIDE:
        raise InputError(f"An image may have {MAX_SIDE:,} pixels a side. One has {values.shape}.")
    return shaped


def _opaque(pixels: np.ndarray) -> np.ndarray:
    """Lays a translucent image on white or, if all that shows is nearly white, on black."""
    colours = pixels[..., :3]
    alpha = pixels[..., 3:]
    if not alpha.any() or alpha.min() == 255:  # an alpha of all zeros is just unused
        return colours
    strips = [slice(top, top + _ROWS_AT_ONCE) for top in range(0, len(pixels), _ROWS_AT_ONCE)]
    is_pale = all(((colours[rows] >= PALE) | (alpha[rows] == 0)).all() for rows in strips)
    ground = 0 if is_pale else 255
    laid = np.empty(colours.shape, np.uint8)
    for rows in strips:
        opacity = alpha[rows].astype(np.uint16)
        laid[rows] = (colours[rows] * opacity + ground * (255 - opacity) + 127) // 255
    return laid
