"""Temperature scaling (Guo et al., ICML 2017), and the score above which labels can be trusted."""

from dataclasses import dataclass, field

import numpy as np

_BINS = 10
_LARGEST_KEPT = 32


@dataclass(frozen=True)
class RankedLogits:
    """All that calibration needs of some images' logits, in little memory however many classes.

    Each image keeps its largest logits. The others are averaged over ever longer runs of ranks.
    """

    means: np.ndarray  # (images, runs), less each image's largest logit
    lengths: np.ndarray  # of the runs
    right: np.ndarray  # the logit of each image's own class, on the same scale

    @classmethod
    def of(cls, logits: np.ndarray, columns: np.ndarray) -> "RankedLogits":
        classes = logits.shape[1]
        later = np.geomspace(_LARGEST_KEPT, max(classes, _LARGEST_KEPT), _LARGEST_KEPT).round()
        starts = np.union1d(np.arange(_LARGEST_KEPT), later.astype(int))
        starts = starts[starts < classes]
        lengths = np.diff(starts, append=classes)
        logits = logits - logits.max(axis=1, keepdims=True)
        means = np.add.reduceat(-np.sort(-logits, axis=1), starts, axis=1) / lengths
        return cls(means, lengths, logits[np.arange(len(columns)), columns])

    @classmethod
    def join(cls, parts: list["RankedLogits"]) -> "RankedLogits":
        means = np.concatenate([part.means for part in parts])
        return cls(means, parts[0].lengths, np.concatenate([part.right for part in parts]))

    def __getitem__(self, at: np.ndarray) -> "RankedLogits":
        return RankedLogits(self.means[at], self.lengths, self.right[at])

    def log_sums(self, sharpness: float) -> np.ndarray:
        # The largest logit is zero, so nothing overflows and no sum is below one.
        return np.log(np.exp(sharpness * self.means) @ self.lengths)

    def scores(self, sharpness: float) -> np.ndarray:
        """Of each image's best class."""
        return np.exp(-self.log_sums(sharpness))


def fit_sharpness(logits: RankedLogits, labels: np.ndarray) -> float:
    """The factor on the logits with the least cross-entropy, in which every class counts alike."""
    from scipy import optimize  # slow to load, and a run never calibrates

    # Smoothed targets, or the factor would grow without limit when every image is right.
    doubt = 1 / (len(labels) + 2)
    others = (logits.means @ logits.lengths - logits.right) / (logits.lengths.sum() - 1)
    aimed = (1 - doubt) * logits.right + doubt * others
    weights = 1 / np.bincount(labels)[labels]

    def cross_entropy(log_factor: float) -> float:
        factor = np.exp(log_factor)
        return float(weights @ (logits.log_sums(factor) - factor * aimed))

    return float(np.exp(optimize.minimize_scalar(cross_entropy, bounds=(-12, 12)).x))


@dataclass(frozen=True)
class Calibration:
    """The factor on the logits, with the scores that it gave to images that were not learned."""

    sharpness: float | None = None  # None if the scores are not calibrated
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    hits: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    @property
    def error(self) -> float | None:
        """The mean gap between score and accuracy, from 0 to 1, over ten ranges of the score."""
        if not len(self.scores):
            return None
        bins = np.minimum(self.scores * _BINS, _BINS - 1).astype(int)
        return float(np.abs(np.bincount(bins, self.scores - self.hits)).sum() / len(bins))

    def least_score(self, precision: float) -> float:
        """The lowest score from which on that share of the labels is right, or else 2."""
        order = np.argsort(-self.scores)
        scores = self.scores[order]
        precisions = np.cumsum(self.hits[order]) / np.arange(1, len(order) + 1)
        last_of_equals = np.diff(scores, append=-1) < 0
        return float(scores[last_of_equals & (precisions >= precision)].min(initial=2))
