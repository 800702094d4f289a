"""All that turns an image into a label, without what learning needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.options.learner import Thresholds
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.images.pixels import PixelRange
from kcl.pipelines.sources import Source
from kcl.prediction.calibration import Calibration
from kcl.prediction.reading import ImageReading, applicable_range

NO_NOVELTY = -1.0  # stands for None in an export's outputs, since NaN would be no JSON


@dataclass(frozen=True)
class Prediction:
    """What a learner makes of one image.

    Attributes:
        label: The best class.
        score: Its score, from 0 to 1. It is a probability if the learner is calibrated.
        top: The best `top_k` pairs of label and score.
        path: The image's file, if it came from one.
        novelty: The share of known images that look more familiar than this one. None unless the
            learner's features have stayed fixed since it was created.
        unknown: Whether `novelty` is above 1 - `false_alarms`, or None with it.
        confident: Whether the score is so high that such labels are right as often as
            `precision` asks, on images of known classes. None if no precision is set.
    """

    label: str
    score: float
    top: tuple[tuple[str, float], ...]
    path: str | None = None
    novelty: float | None = None
    unknown: bool | None = None
    confident: bool | None = None

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values for JSON, with a dictionary for each of `top`."""
        return vars(self) | {"top": [{"label": label, "score": score} for label, score in self.top]}


class Network(Protocol):
    """A backbone and a head, on Keras or compiled."""

    @property
    def format(self) -> ImageFormat: ...

    @property
    def width(self) -> int: ...

    def embed(self, source: Source) -> Iterator[np.ndarray]:
        """Yields the images' features in batches."""

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Returns a column for each known class."""


N = TypeVar("N", bound=Network, covariant=True)


@dataclass(frozen=True, eq=False)
class Predictor(Generic[N]):
    network: N
    names: list[str]  # of the logits' columns
    calibration: Calibration
    novelty: Novelty | None  # None unless it is ready
    thresholds: Thresholds
    pixel_range: PixelRange

    @property
    def format(self) -> ImageFormat:
        return self.network.format

    @property
    def sharpness(self) -> float:
        """The inverse temperature, which multiplies the logits."""
        return self.calibration.sharpness or 1.0

    @property
    def unknown_above(self) -> float:
        return 1 - self.thresholds.false_alarms

    @cached_property
    def confident_from(self) -> float | None:
        precision = self.thresholds.precision
        return None if precision is None else self.calibration.least_score(precision)

    def reading(
        self, pixel_range: PixelRange = None, skip_unreadable: bool = False
    ) -> ImageReading:
        pixel_range = applicable_range(given=pixel_range, remembered=self.pixel_range)
        return ImageReading(self.format, pixel_range, skip_unreadable)

    def embed(self, source: Source) -> np.ndarray:
        batches = list(self.network.embed(source))
        return np.concatenate(batches) if batches else np.zeros((0, self.network.width), np.float32)

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """Returns the softmax at the calibrated temperature."""
        logits = logits * np.float32(self.sharpness)
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def predict(self, source: Source, top_k: int) -> Iterator[Prediction]:
        paths = source.paths()
        done = 0
        for features in self.network.embed(source):
            yield from self.classify(features, paths[done : done + len(features)], top_k)
            done += len(features)

    def predict_files(
        self, paths: Iterable[Any], top_k: int, **reading: Any
    ) -> Iterator[Prediction]:
        """Labels the images of files and folders, a part at a time."""
        parts = self.reading(**reading).in_parts(paths)
        return (prediction for part in parts for prediction in self.predict(part, top_k))

    def classify(
        self, features: np.ndarray, paths: Sequence[str | None], top_k: int
    ) -> list[Prediction]:
        logits = self.network.logits(features)
        scores = self.scores(logits)
        novelties = self.novelty.shares(features) if self.novelty else [None] * len(features)
        predictions = []
        for row, (novelty, path) in enumerate(zip(novelties, paths, strict=True)):
            best = np.argsort(-logits[row], kind="stable")[:top_k]
            top = tuple((self.names[column], float(scores[row, column])) for column in best)
            label, score = top[0]
            predictions.append(
                Prediction(
                    label=label,
                    score=score,
                    top=top,
                    path=path,
                    novelty=None if novelty is None else float(novelty),
                    unknown=None if novelty is None else bool(novelty > self.unknown_above),
                    confident=None if self.confident_from is None else score >= self.confident_from,
                )
            )
        return predictions
