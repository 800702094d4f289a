"""Photos without labels: their features and their groups, also before any class is known."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kcl.encoders.encoder import Encoder
from kcl.encoders.fingerprint import fingerprint_of
from kcl.errors import InputError
from kcl.learner.results import Suggestion
from kcl.learner.scoring.grouping import MOST_GROUPS, KnownClass, clusters
from kcl.learner.snapshot import Snapshot, Untaught
from kcl.pipelines.datasets.layouts import files_at
from kcl.pipelines.images.pixels import PixelRange, PixelReader, is_path
from kcl.pipelines.sources import Source, rows_by_value
from kcl.prediction.keras_network import embedded
from kcl.prediction.reading import ImageReading, applicable_range, one_by_one

_SHAPES_TO_LOOK_AT = 32
_SURE_ENOUGH = 0.8


@dataclass(frozen=True)
class Embedder:
    """A learner's backbone, and its way of reading images."""

    encoder: Encoder
    reading: ImageReading

    @classmethod
    def of(
        cls,
        start: Snapshot | Untaught,
        images: Any,
        pixel_range: PixelRange = None,
        skip_unreadable: bool = False,
    ) -> "Embedder":
        """Before the first update, the first of these images decide what the data would."""
        pixel_range = applicable_range(given=pixel_range, remembered=start.pixel_range)
        if isinstance(start, Snapshot):
            encoder = start.model.encoder
        else:
            read = PixelReader(pixel_range, start.request.least_jpeg_side)
            first = list(itertools.islice(_readable(images, read), _SHAPES_TO_LOOK_AT))
            if not first:
                raise InputError("None of the images can be read. Check their files.")
            format = start.request.settle({image.shape for image in first})
            labels = np.zeros(len(first), np.int32)
            encoder = start.encoder_for(Source.from_loader(first.__getitem__, labels, format))
        return cls(encoder, ImageReading(encoder.format, pixel_range, skip_unreadable))

    @cached_property
    def identity(self) -> tuple[Any, ...]:
        """It is equal for two that give the same features."""
        format = self.reading.format
        reading = format, format.least_jpeg_side, self.reading.pixel_range
        return fingerprint_of(self.encoder.backbone), *reading

    def embed(self, source: Source) -> np.ndarray:
        none = np.zeros((0, self.encoder.width), np.float32)
        return np.concatenate([none, *embedded(self.encoder, source)])


def _readable(images: Any, read: PixelReader) -> Iterator[np.ndarray]:
    for given in images:
        for image in files_at(given) if is_path(given) else [given]:
            with contextlib.suppress(InputError):  # reading all of them will name it
                yield read(image)


def features_of(
    start: Snapshot | Untaught, images: Any, pixel_range: PixelRange, skip_unreadable: bool = False
) -> tuple[Source, np.ndarray]:
    if isinstance(start, Untaught):
        images = list(one_by_one(images))  # they are read twice
    embedder = Embedder.of(start, images, pixel_range, skip_unreadable)
    source = embedder.reading.source(images)
    return source, embedder.embed(source)


def known_classes(start: Snapshot | Untaught, features: np.ndarray) -> dict[str, KnownClass]:
    """Describes a learner's classes. One that keeps no means goes by its surest of these photos."""
    if isinstance(start, Untaught) or not len(features):
        return {}
    if start.fit.novelty is not None:
        sums = start.fit.novelty.statistics
        return {
            name: KnownClass(sums.means[label] * sums.counts[label], sums.counts[label])
            for name, label in start.classes.ids.items()
            if sums.counts[label]
        }
    predictor = start.predictor
    scores = predictor.scores(predictor.network.logits(features))
    sure = np.flatnonzero(scores.max(axis=1) >= _SURE_ENOUGH)
    return {
        predictor.names[column]: KnownClass.of(features[sure[rows]])
        for column, rows in rows_by_value(scores[sure].argmax(axis=1)).items()
    }


def suggestions(
    start: Snapshot | Untaught,
    photos: Any,
    count: int,
    pixel_range: PixelRange,
    skip_unreadable: bool,
) -> list[Suggestion]:
    photos = list(one_by_one(photos))
    if not all(map(is_path, photos)):
        raise InputError("suggest names photos by their paths. Give it files or folders.")
    if count > MOST_GROUPS:
        raise InputError(f"count must be at most {MOST_GROUPS:,}. Received {count:,}.")
    if not photos:
        return []
    source, features = features_of(start, photos, pixel_range, skip_unreadable)
    paths = np.array(source.paths(), object)
    return [
        Suggestion(paths[each.members[0]], tuple(paths[each.members]), each.like)
        for each in clusters(features, count, known_classes(start, features))
    ]
