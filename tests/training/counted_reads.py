"""For --import_module: makes passes small, and prints a line for each image that is read."""

import os

from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.streams import reading

reading._MOST_PASS_ROWS = 8
_conform = ImageFormat.conform


def conform(self, images, crop=None):
    os.write(1, b"read an image\n" * len(images))
    return _conform(self, images, crop)


ImageFormat.conform = conform
