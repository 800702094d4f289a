"""Temperature scaling (Guo et al., ICML 2017)."""

from dataclasses import dataclass

import numpy as np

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
        """Returns the score of each image's best class."""
        return np.exp(-self.log_sums(sharpness))

    def scores_of_strangers(self, sharpness: float) -> np.ndarray:
        """Returns the score that each image's best class would have without the image's own."""
        own = np.abs(self.means - self.right[:, None]).argmin(axis=1)
        lengths = self.lengths - (own[:, None] == np.arange(len(self.lengths)))
        best = np.where(own == 0, self.means[:, 1], 0)[:, None]
        return 1 / (lengths * np.exp(sharpness * np.minimum(self.means - best, 0))).sum(axis=1)


def fit_sharpness(logits: RankedLogits, labels: np.ndarray) -> float:
    """Finds the factor on the logits with the least cross-entropy. Every class counts alike."""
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
