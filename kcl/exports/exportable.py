"""What an export needs of a learner."""

from typing import Protocol

import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.encoders.files import CustomObjects
from kcl.methods.base import Method
from kcl.pipelines.images.image_format import ImageFormat


class Exportable(Protocol):
    method: Method
    novelty: Novelty | None
    sharpness: float | None  # multiplies the logits, if the scores are calibrated
    custom_objects: CustomObjects

    @property
    def ids(self) -> dict[str, int]: ...
    @property
    def format(self) -> ImageFormat: ...
    def logits(self, features: np.ndarray) -> np.ndarray: ...
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...
