"""A linear discriminant that scores by angle. docs/methods/closed-form.md has the formulas."""

import functools
import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kcl.classifiers.statistics import product, unit_length
from kcl.classifiers.whitening import Groups, Whitening

_NOISE_IN_A_MEAN = 2.0
LAYER_SCALE = 0.125  # of the random layer, whose inputs have unit variance


class Shrinkage(NamedTuple):
    """The penalty has two parts."""

    of_a_row: float  # times one row's share of the scatter, so that it fades as rows come
    least: float  # times the scatter's mean eigenvalue


LINEAR = Shrinkage(of_a_row=1.0, least=0.4)
WITH_LAYER = Shrinkage(of_a_row=0.25, least=0.01)  # what the layer adds lies in weak directions


@functools.lru_cache(maxsize=2)
def random_signs(width: int, outputs: int) -> np.ndarray:
    """Returns the random layer's weights. They are the same for every learner, and not stored."""
    content = hashlib.shake_128(b"kcl").digest(width * outputs // 8 + 1)
    bits = np.unpackbits(np.frombuffer(content, np.uint8), count=width * outputs)
    return (2 * bits.astype(np.float32) - 1).reshape(width, outputs)


def with_random_layer(features: np.ndarray, outputs: int) -> np.ndarray:
    """Returns the unit-length features, and beside them the layer's outputs."""
    directions = unit_length(features)
    hidden = product(directions, random_signs(features.shape[-1], outputs))
    hidden *= LAYER_SCALE
    return np.concatenate([directions, np.maximum(hidden, 0, out=hidden)], axis=-1)


def _lift(counts: np.ndarray) -> np.ndarray:
    """The mean of few images is noisy, and so lies at a larger angle from a new one."""
    return np.sqrt(1 + _NOISE_IN_A_MEAN / counts)


@dataclass(frozen=True)
class Discriminant:
    whitening: Whitening
    scale: float  # which makes a logit's unit one standard deviation within a class

    @classmethod
    def of(
        cls, counts: np.ndarray, means: np.ndarray, scatter: np.ndarray, shrinkage: Shrinkage
    ) -> "Discriminant":
        """Takes the classes that have images. It overwrites the scatter."""
        width = len(scatter)
        freedom = max(counts.sum() - len(counts), 1)
        total = float(np.trace(scatter))
        penalty = total * (shrinkage.of_a_row / freedom + shrinkage.least / width)
        if total < 1e-9:  # single or identical images say nothing of a class's spread
            penalty = freedom / width
        return cls(Whitening.of(counts, means, scatter, penalty), float(np.sqrt(freedom)))

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns a row of the kernel and a bias for each class."""
        whitening = self.whitening
        kernel = whitening.unwhitened(unit_length(whitening.means))
        kernel = kernel * (self.scale * _lift(whitening.counts))[:, None]
        return kernel, -(kernel * whitening.centre).sum(axis=1)

    def left_out(self, groups: Groups) -> np.ndarray:
        """Returns each image's logits without its group, under the penalty of all rows."""
        p = self.whitening.without(groups)
        along, squared_lengths = p.from_the_new_centre()
        return self.scale * _lift(p.counts) * along / np.sqrt(np.maximum(squared_lengths, 1e-24))
