"""Temperature scaling (Guo et al., ICML 2017), and the error that it leaves."""

import numpy as np
from scipy import special

_BINS = 10


def fit_sharpness(logits: np.ndarray, labels: np.ndarray) -> float:
    """The factor on the logits with the least cross-entropy, in which every class counts alike."""
    from scipy import optimize  # slow to load, and a run never calibrates

    logits = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    # Smoothed targets, or the factor would grow without limit when every image is right.
    doubt, weights = 1 / (len(labels) + 2), 1 / np.bincount(labels)[labels]
    right = logits[np.arange(len(labels)), labels]
    aimed = (1 - doubt) * right + doubt * (logits.sum(axis=1) - right) / (logits.shape[1] - 1)

    def cross_entropy(log_factor: float) -> float:
        factor = np.exp(log_factor)
        return float(weights @ (special.logsumexp(factor * logits, axis=1) - factor * aimed))

    return float(np.exp(optimize.minimize_scalar(cross_entropy, bounds=(-12, 12)).x))


def calibration_error(logits: np.ndarray, labels: np.ndarray) -> float:
    """The mean gap between score and accuracy, from 0 to 1, over ten equal ranges of the score."""
    scores = special.softmax(logits, axis=1).max(axis=1)
    bins = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    gaps = np.bincount(bins, scores - (logits.argmax(axis=1) == labels))
    return float(np.abs(gaps).sum() / len(labels))
