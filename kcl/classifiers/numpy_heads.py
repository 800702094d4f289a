"""The `class_logits` of kcl's classifiers in NumPy, on the arrays that they store.

The contract test compares them with those of every method.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kcl.classifiers.discriminant import with_random_layer
from kcl.classifiers.statistics import unit_length

Head = Callable[[np.ndarray], np.ndarray]  # from features to logits
Arrays = dict[str, np.ndarray]

# They spread the scores out, and cannot change a label.
RIDGE_SCALE = 10.0
COSINE_SCALE = 16.0
MAHALANOBIS_SCALE = 50.0
PROTOTYPE_SCALE = 8.0


def stored_head(method: str, options: dict[str, Any], arrays: Arrays) -> Head:
    """Returns the head that a method predicts with. It holds only the arrays that it needs."""
    classifier = options["classifier"]
    if classifier == "head":
        return _trained(arrays, scale=options.get("logit_scale", 1.0))
    if classifier == "prototypes":
        means = arrays["prototypes/means"]
        return lambda features: -PROTOTYPE_SCALE * _squared_distances(unit_length(features), means)
    if classifier in ("class_means", "simplecil"):
        return _cosine(arrays["predictor/sums"], scale=COSINE_SCALE)
    if classifier == "covariance":
        return _mahalanobis(arrays, power=options.get("feature_power", 1.0))
    if classifier == "discriminant":
        return _discriminant(arrays)
    if classifier == "anacp":
        return _contrastive(arrays, heads=options["projection_heads"])
    return _ridge(arrays, square_roots=classifier == method and options["square_roots"])


def _trained(arrays: Arrays, scale: float) -> Head:
    rows = arrays["head/vectors" if "head/vectors" in arrays else "head/kernel"]
    unrotated = slice(None, None, len(rows) // len(arrays["learned"]))
    if "head/bias" not in arrays:
        return _cosine(rows[unrotated], scale=float(arrays.get("head/scale", scale)))
    bias = arrays["head/bias"]
    return lambda features: scale * (features @ rows[unrotated].T + bias[unrotated])


def _cosine(rows: np.ndarray, scale: float) -> Head:
    directions = unit_length(rows.astype(np.float32))
    return lambda features: scale * unit_length(features) @ directions.T


def _mahalanobis(arrays: Arrays, power: float) -> Head:
    whitenings = arrays["predictor/whitenings"]
    centres = arrays["predictor/centres"]

    def logits(features: np.ndarray) -> np.ndarray:
        whitened = unit_length(_signed_power(features, power)) @ whitenings
        if len(whitenings) == 1:
            return -MAHALANOBIS_SCALE * _squared_distances(whitened[0], centres)
        return -MAHALANOBIS_SCALE * np.square(whitened - centres[:, None]).sum(axis=2).T

    return logits


def _discriminant(arrays: Arrays) -> Head:
    kernel, layer_kernel, bias = (
        arrays[f"predictor/{name}"] for name in ("kernel", "layer_kernel", "bias")
    )
    if not layer_kernel.any():
        return lambda features: unit_length(features) @ kernel.T + bias
    both = np.hstack([kernel, layer_kernel])
    return lambda features: with_random_layer(features, layer_kernel.shape[1]) @ both.T + bias


def _ridge(arrays: Arrays, square_roots: bool) -> Head:
    kernel = RIDGE_SCALE * arrays["predictor/kernel"]
    projection = arrays.get("predictor/projection")

    def logits(features: np.ndarray) -> np.ndarray:
        hidden = unit_length(_signed_power(features, 0.5) if square_roots else features)
        return (hidden if projection is None else np.maximum(hidden @ projection, 0)) @ kernel.T

    return logits


def _contrastive(arrays: Arrays, heads: int) -> Head:
    from scipy.special import ndtr  # slow to load

    kernel = RIDGE_SCALE * arrays["predictor/kernel"]
    last_projection = arrays["predictor/last_projection"]
    projections = [arrays[f"predictor/projection{head}"] for head in range(heads)]
    to_targets = [arrays[f"predictor/to_targets{head}"] for head in range(heads)]

    def gelu(values: np.ndarray) -> np.ndarray:
        return values * ndtr(values)

    def logits(features: np.ndarray) -> np.ndarray:
        guesses = [
            unit_length(gelu(unit_length(features) @ projection) @ weights)
            for projection, weights in zip(projections, to_targets, strict=True)
        ]
        return gelu(np.mean(guesses, axis=0) @ last_projection) @ kernel.T

    return logits


def _signed_power(features: np.ndarray, power: float) -> np.ndarray:
    return np.sign(features) * np.abs(features) ** power


def _squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    lengths = np.square(rows).sum(axis=1, keepdims=True) + np.square(others).sum(axis=1)
    return np.maximum(lengths - 2 * rows @ others.T, 0)
