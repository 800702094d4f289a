"""A learner's temperature, and the score above which its labels can be trusted."""

from dataclasses import dataclass, field

import numpy as np

Arrays = dict[str, np.ndarray]

_BINS = 10


@dataclass(frozen=True)
class Calibration:
    """The factor on the logits, with the scores that it gave to images that were not learned.

    The weights of each class's images add up alike.
    """

    sharpness: float | None = None  # None if the scores are not calibrated
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    hits: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def restored(cls, sharpness: float | None, arrays: Arrays, name: str) -> "Calibration":
        scores = arrays[f"{name}/scores"]
        weights = arrays.get(f"{name}/weights", np.ones_like(scores))  # up to format 3, none
        return cls(sharpness, scores, arrays[f"{name}/hits"], weights)

    def arrays(self, name: str) -> Arrays:
        return {f"{name}/{part}": getattr(self, part) for part in ("scores", "hits", "weights")}

    @property
    def error(self) -> float | None:
        """The mean gap between score and accuracy, from 0 to 1, over ten ranges of the score."""
        if not len(self.scores):
            return None
        bins = np.minimum(self.scores * _BINS, _BINS - 1).astype(int)
        gaps = np.bincount(bins, self.weights * (self.scores - self.hits))
        return float(np.abs(gaps).sum() / self.weights.sum())

    def least_score(self, precision: float) -> float:
        """Returns the lowest score above which labels reach this precision, or else 2."""
        order = np.argsort(-self.scores)
        scores = self.scores[order]
        weights = self.weights[order].astype(np.float64)
        precisions = np.cumsum(weights * self.hits[order]) / np.cumsum(weights)
        last_of_equals = np.diff(scores, append=-1) < 0
        return float(scores[last_of_equals & (precisions >= precision)].min(initial=2))
