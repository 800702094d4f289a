"""A photo as a thumbnail, and with the evidence for a class drawn on it."""

import contextlib
import math
import weakref
from collections.abc import Callable

import keras
import numpy as np
from keras import ops
from PIL import Image

from kcl.backend.gradients import value_and_gradient
from kcl.backend.keras_internals import before_pooling
from kcl.backend.tracing import lock_of
from kcl.errors import InputError
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.identity import identified, ids_of
from kcl.learner.results import example_id
from kcl.learner.scoring.captions import thumbnail
from kcl.learner.snapshot import Snapshot
from kcl.pipelines.images.known_files import file_digest
from kcl.pipelines.images.pixels import PixelReader
from kcl.prediction.reading import ImageReading
from kcl.web.review.cards import Card

_SIDE = 320
_LARGE_SIDE = 1600
_DARKEST = 0.15  # of its brightness, where a photo holds no evidence
_unpooled = weakref.WeakKeyDictionary[keras.Model, Callable]()


def _read(card: Card, reading: ImageReading, catalogue: Catalogue) -> np.ndarray | None:
    """Returns None if its file has gone, or holds another photo now."""
    if card.path is None:
        return None
    with contextlib.suppress(InputError, OSError):
        if file_digest(card.path) != card.file:
            [id] = ids_of(identified(reading.source([card.path]), catalogue.rows))
            if example_id(id) != card.key:
                return None
        return reading.reader()(card.path)
    return None


def photo(card: Card, reading: ImageReading, catalogue: Catalogue, is_large: bool) -> bytes | None:
    image = _read(card, reading, catalogue)
    if image is None:
        return None
    if is_large:
        return thumbnail(PixelReader(reading.pixel_range, _LARGE_SIDE)(card.path), _LARGE_SIDE)
    return thumbnail(image, _SIDE)


def shows_evidence(snapshot: Snapshot) -> bool:
    """Its features must be pooled from feature maps or from tokens."""
    return before_pooling(snapshot.model.method.backbone) is not None


def evidence(snapshot: Snapshot, card: Card, name: str) -> bytes | None:
    """A class activation map: the photo stays bright where its features speak for the class."""
    image = _read(card, snapshot.predictor.reading(), snapshot.catalogue)
    if image is None:
        return None
    format = snapshot.model.format
    fitted = format.conform(image)
    features, places = _features_by_place(snapshot, fitted)
    own = ops.one_hot(snapshot.classes.ids[name], len(snapshot.classes.names))
    mean = snapshot.model.method.class_mask(snapshot.classes.labels).astype(np.float32) / len(
        snapshot.classes.labels
    )
    _, [direction] = value_and_gradient(
        lambda: ops.sum((own - mean) * snapshot.model.method.class_logits(features)), [features]
    )
    support = places @ np.asarray(direction)[0]
    support = np.maximum(support - np.median(support), 0)
    support = np.minimum(support / max(np.quantile(support, 0.95), 1e-12), 1)

    height, width, _ = (image if format.resize == "stretch" else fitted).shape
    scale = _SIDE / max(height, width)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    shown = Image.fromarray(np.broadcast_to(fitted, (*fitted.shape[:2], 3))).resize(size)
    light = Image.fromarray(support.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
    lit = np.asarray(shown) * (_DARKEST + (1 - _DARKEST) * np.asarray(light))[..., None]
    return thumbnail(lit.astype(np.uint8), _SIDE)


def _features_by_place(snapshot: Snapshot, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A batch of the image's features, and a grid of those of its places."""
    encoder = snapshot.model.method.image_encoder
    backbone = encoder.backbone
    with lock_of(backbone):  # a page asks for several at once
        if backbone not in _unpooled:
            both = keras.Model(backbone.input, [backbone.output, before_pooling(backbone)])
            _unpooled[backbone] = encoder.traced(
                lambda images: both(images, training=False), encoder.images_spec
            )
    features, places = _unpooled[backbone](ops.array(fitted[None], "float32"))
    grid = np.asarray(places)[0]
    if grid.ndim == 2:  # tokens, of which the first may stand for no patch
        side = math.isqrt(len(grid))
        grid = grid[-side * side :].reshape(side, side, -1)
    return features, grid
