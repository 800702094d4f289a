"""A photo as a thumbnail, and with the evidence for a class drawn on it."""

import math
import weakref
from collections.abc import Callable
from dataclasses import replace

import keras
import numpy as np
from keras import ops
from PIL import Image

from kcl.backend.gradients import value_and_gradient
from kcl.backend.keras_internals import before_pooling
from kcl.backend.tracing import lock_of
from kcl.errors import InputError
from kcl.learner.catalogue.identity import identified, ids_of
from kcl.learner.results import example_id
from kcl.learner.scoring.captions import thumbnail
from kcl.learner.snapshot import Snapshot
from kcl.pipelines.images.known_files import file_digest
from kcl.pipelines.sources import Source
from kcl.web.review.findings import Card

_SIDE = 320
_DARKEST = 0.15  # of its brightness, where a photo holds no evidence
_unpooled = weakref.WeakKeyDictionary[keras.Model, Callable]()


def _read(snapshot: Snapshot, card: Card) -> tuple[np.ndarray, np.ndarray] | None:
    """Whole, and as the backbone gets it. None if its file has gone, or holds another photo now."""
    if card.path is None:
        return None
    try:
        whole = snapshot.predictor.reading().reader()(card.path)
        file = file_digest(card.path)
    except (InputError, OSError):
        return None
    source = Source.from_array(whole[None], np.zeros(1, np.int32), snapshot.model.format)
    [id] = ids_of(
        identified(replace(source, files=np.array([file], np.uint64)), snapshot.catalogue.rows)
    )
    if card.label is not None and card.key != example_id(id):
        return None
    return whole, snapshot.model.format.conform(whole)


def photo(snapshot: Snapshot, card: Card) -> bytes | None:
    images = _read(snapshot, card)
    return images and thumbnail(images[0], _SIDE)


def shows_evidence(snapshot: Snapshot) -> bool:
    """Its features must be pooled from feature maps or from tokens."""
    return before_pooling(snapshot.model.method.backbone) is not None


def evidence(snapshot: Snapshot, card: Card, name: str) -> bytes | None:
    """A class activation map: the photo stays bright where its features speak for the class."""
    images = _read(snapshot, card)
    if images is None:
        return None
    fitted = images[1]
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

    scale = _SIDE / max(fitted.shape[:2])
    size = (max(round(fitted.shape[1] * scale), 1), max(round(fitted.shape[0] * scale), 1))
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
