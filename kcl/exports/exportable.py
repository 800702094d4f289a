"""What an export needs of a learner."""

from typing import Protocol

import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.encoders.files import CustomObjects
from kcl.methods.base import Method
from kcl.options.learner import Thresholds
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.images.pixels import PixelRange


class Exportable(Protocol):
    method: Method
    novelty: Novelty | None
    pixel_range: PixelRange
    thresholds: Thresholds
    custom_objects: CustomObjects

    @property
    def sharpness(self) -> float: ...
    @property
    def unknown_above(self) -> np.float32: ...
    @property
    def confident_from(self) -> float | None: ...
    @property
    def ids(self) -> dict[str, int]: ...
    @property
    def format(self) -> ImageFormat: ...
    def logits(self, features: np.ndarray) -> np.ndarray: ...
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...
