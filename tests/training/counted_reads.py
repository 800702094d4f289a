"""For --import_module: makes passes small, and prints a line for each image that is read.

The count ends with training. The chief alone then reads the images for the run's learner.
"""

import os

from kcl.experiments.run import Run
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.streams import reading

reading._MOST_PASS_ROWS = 8
_conform = ImageFormat.conform
_learner = Run.learner


def conform(self, images, crop=None):
    os.write(1, b"read an image\n" * len(images))
    return _conform(self, images, crop)


def learner(self):
    ImageFormat.conform = _conform
    return _learner(self)


ImageFormat.conform = conform
Run.learner = learner
