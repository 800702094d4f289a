"""The shape of a network's input, and how uint8 images of any shape are brought to it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from kcl.pipelines.images.known_files import Recogniser

DEFAULT_SIZE = 224
_LEAST_JPEG_SIDE = 512
# The height is resized first, which would make a wide, flat image far larger than it is.
_WIDEST_TO_STRETCH_DOWN = 4096
_CENTRAL_SHARE = {"crop": 1.0, "crop_margin": 224 / 256}


@dataclass(frozen=True)
class ImageFormat:
    """The shape of a network's input, and how images of another shape are brought to it."""

    height: int
    width: int
    channels: int
    resize: str = "stretch"
    interpolation: str = "bilinear"
    central_share: float | None = None  # of the side, if a crop does not keep its usual one
    # A large JPEG is decoded at a half, a quarter or an eighth, but to no shorter side than this.
    least_jpeg_side: int | None = field(default=None, compare=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def kept_share(self) -> float:
        return self.central_share or _CENTRAL_SHARE.get(self.resize, 1.0)

    def conform(self, image: np.ndarray, crop: np.ndarray | None = None) -> np.ndarray:
        """An image or a batch in this format; with `crop`, that part of one full-size image."""
        if crop is None and image.shape[-3:] == self.shape:
            return image
        if crop is not None:
            top, left, height, width = crop_window(image.shape[0], image.shape[1], crop)
            image = image[top : top + height, left : left + width]
        format = self if crop is None else replace(self, resize="stretch")
        if image.shape[-3] < self.height and image.shape[-2] > _WIDEST_TO_STRETCH_DOWN:
            turned = replace(format, height=self.width, width=self.height)
            return np.ascontiguousarray(turned.resized(image.swapaxes(-3, -2)).swapaxes(-3, -2))
        return format.resized(image)

    def resized(self, image: np.ndarray) -> np.ndarray:
        from kcl.pipelines.images.graph_resizing import traced_fit  # it imports TensorFlow

        return traced_fit(self, image.ndim, image.shape[-1])(image)


def crop_window(height: int, width: int, crop: np.ndarray) -> tuple[int, int, int, int]:
    """Top, left, height and width, from a share of the area, an aspect ratio and a position."""
    area, aspect, down, across = crop
    part_height = min(height, max(1, round(math.sqrt(area * height * width / aspect))))
    part_width = min(width, max(1, round(math.sqrt(area * height * width * aspect))))
    top = int(down * (height - part_height + 1))
    left = int(across * (width - part_width + 1))
    return top, left, part_height, part_width


@dataclass(frozen=True)
class FormatRequest:
    """What the caller fixes of an `ImageFormat`. The data decides the rest."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    resize: str = "stretch"
    largest_side: int = DEFAULT_SIZE
    interpolation: str = "bilinear"
    central_share: float | None = None
    least_jpeg_side: int | None = None
    decodes_once: bool = False  # files are kept in the format, if its size is fixed
    recognise: Recogniser | None = None  # the files that then need no decoding at all

    @classmethod
    def exactly(cls, wanted: ImageFormat) -> "FormatRequest":
        return cls(
            size=(wanted.height, wanted.width),
            channels=wanted.channels,
            resize=wanted.resize,
            interpolation=wanted.interpolation,
            central_share=wanted.central_share,
            least_jpeg_side=wanted.least_jpeg_side,
        )

    def reducing_large_jpegs(self) -> "FormatRequest":
        """To no less than twice the pixels that resizing keeps, along each axis."""
        if self.resize == "crop_only":  # it keeps a photo's scale
            return self
        largest = self.settle({(self.largest_side, self.largest_side, 3)})
        needed = max(largest.height, largest.width) / largest.kept_share
        return replace(self, least_jpeg_side=max(math.ceil(2 * needed), _LEAST_JPEG_SIDE))

    def settle(self, shapes: set[tuple[int, ...]]) -> ImageFormat:
        """Small images of one size keep it; all others become squares of the largest side."""
        (height, width), *others = {shape[:2] for shape in shapes}
        if others or max(height, width) > self.largest_side:
            height = width = self.largest_side
        channels = 1 if all(shape[2] == 1 for shape in shapes) else 3
        shape: tuple[int, int, int] = *(self.size or (height, width)), self.channels or channels
        return ImageFormat(
            *shape,
            resize=self.resize,
            interpolation=self.interpolation,
            central_share=self.central_share,
            least_jpeg_side=self.least_jpeg_side,
        )
