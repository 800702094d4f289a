"""Opening a saved learner for prediction without TensorFlow, and without its catalogue."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kcl.backend.machine import usable_cores
from kcl.backend.openvino_runtime import CompiledModel
from kcl.classifiers.novelty import Novelty
from kcl.classifiers.numpy_heads import Head, stored_head
from kcl.encoders import compiled_cache
from kcl.options.registry import METHODS
from kcl.pipelines import progress
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Source
from kcl.prediction.calibration import Calibration
from kcl.prediction.predictor import Predictor
from kcl.prediction.resizing import NumpyFormat
from kcl.store.atomic import blaming
from kcl.store.versions import BACKBONE, STATE, Version

_BATCH_SIZE = 16

# By the digests of their files, so that a server's next version shares the one in service.
_backbones = weakref.WeakValueDictionary[str, CompiledModel]()


@dataclass(frozen=True)
class CompiledNetwork:
    format: ImageFormat
    backbone: CompiledModel
    head: Head
    labels: list[int]  # of the known classes

    @property
    def width(self) -> int:
        return self.backbone.width

    def embed(self, source: Source) -> Iterator[np.ndarray]:
        for start in range(0, len(source), _BATCH_SIZE):
            rows = np.arange(start, min(start + _BATCH_SIZE, len(source)))
            features = self.backbone(source.read(rows))
            progress.tell("Computing features", done=start + len(rows), total=len(source))
            yield features

    def logits(self, features: np.ndarray) -> np.ndarray:
        return self.head(features)[:, self.labels]


def compiled_predictor(version: Version) -> Predictor[CompiledNetwork] | None:
    """Returns None unless the method is kcl's own, and this machine has compiled its backbone."""
    stored = version.description
    if stored.format_version < 3 or stored.method not in METHODS or not stored.frozen_backbone:
        return None
    backbone = _compiled_backbone(version.digest_of(BACKBONE))
    if backbone is None:
        return None
    version.checked(BACKBONE)
    arrays = version.arrays()
    with blaming(version.description_path):
        if stored.image_format.shape != backbone.image_shape:
            raise ValueError(f"its image_format is not that of {BACKBONE}")
        labels = [label for label, name in enumerate(stored.classes) if name is not None]
        if labels != np.flatnonzero(arrays["learned"]).tolist():
            raise ValueError(f"its classes are not those of {STATE}")
        head = stored_head(stored.method, stored.options, arrays)
    novelty = Novelty.restored(arrays)
    return Predictor(
        network=CompiledNetwork(NumpyFormat(**vars(stored.image_format)), backbone, head, labels),
        names=stored.class_names,
        calibration=Calibration.restored(stored.sharpness, arrays, "calibration"),
        novelty=novelty if novelty and novelty.ready else None,
        thresholds=stored.thresholds,
        pixel_range=stored.pixel_range,
    )


def _compiled_backbone(digest: str) -> CompiledModel | None:
    backbone = _backbones.get(digest)
    if backbone is None and (exported := compiled_cache.compiled_file(digest)):
        backbone = CompiledModel(exported, "float32", threads=usable_cores())
        if not backbone.is_accepted():
            return None
        _backbones[digest] = backbone
    return backbone
