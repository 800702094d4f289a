"""A learner's temperature, and the score above which its labels can be trusted."""

from dataclasses import dataclass, field

import numpy as np

Arrays = dict[str, np.ndarray]

_BINS = 10


@dataclass(frozen=True)
class Calibration:
    """The factor on the logits, with the scores that it gave to images that were not learned."""

    sharpness: float | None = None  # None if the scores are not calibrated
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    hits: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    @classmethod
    def restored(cls, sharpness: float | None, arrays: Arrays, name: str) -> "Calibration":
        return cls(sharpness, arrays[f"{name}/scores"], arrays[f"{name}/hits"])

    def arrays(self, name: str) -> Arrays:
        return {f"{name}/scores": self.scores, f"{name}/hits": self.hits}

    @property
    def error(self) -> float | None:
        """The mean gap between score and accuracy, from 0 to 1, over ten ranges of the score."""
        if not len(self.scores):
            return None
        bins = np.minimum(self.scores * _BINS, _BINS - 1).astype(int)
        return float(np.abs(np.bincount(bins, self.scores - self.hits)).sum() / len(bins))

    def least_score(self, precision: float) -> float:
        """Returns the lowest score above which labels reach this precision, or else 2."""
        order = np.argsort(-self.scores)
        scores = self.scores[order]
        precisions = np.cumsum(self.hits[order]) / np.arange(1, len(order) + 1)
        last_of_equals = np.diff(scores, append=-1) < 0
        return float(scores[last_of_equals & (precisions >= precision)].min(initial=2))
