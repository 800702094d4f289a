"""A method's own backbone and head."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kcl.backend.tensorflow_internals import leaving_no_kernels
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
        builds_a_pipeline = len(source) > rows_per_pass(self.format)
        cleaning = leaving_no_kernels() if builds_a_pipeline else contextlib.nullcontext()
        with through_tf_data(), cleaning:
            for features, _ in self.method.image_encoder.embed_batches(source):
                yield features
