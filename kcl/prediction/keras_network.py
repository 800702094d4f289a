"""A method's own backbone and head."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kcl.backend.tensorflow_internals import leaving_no_kernels
from kcl.encoders.encoder import Encoder
from kcl.encoders.files import CustomObjects
from kcl.engine.state import State
from kcl.errors import through_tf_data
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.reading import rows_per_pass


@dataclass
class KerasNetwork(State):
    custom_objects: CustomObjects = None  # with which the backbone can be copied

    @property
    def width(self) -> int:
        return self.method.feature_width

    def embed(self, source: Source) -> Iterator[np.ndarray]:
        return embedded(self.method.image_encoder, source)


def embedded(encoder: Encoder, source: Source) -> Iterator[np.ndarray]:
    """Yields the images' features in batches."""
    builds_a_pipeline = len(source) > rows_per_pass(encoder.format)
    cleaning = leaving_no_kernels() if builds_a_pipeline else contextlib.nullcontext()
    with through_tf_data(), cleaning:
        for features, _ in encoder.embed_batches(source):
            yield features
