"""AnaCP's classifier: a solved projection that spreads the classes, and a ridge readout of it."""

import functools

import numpy as np
from keras import ops

from kcl.classifiers.kept_statistics import KeptStatistics
from kcl.classifiers.ridge_readout import Solved, ridge_weights
from kcl.classifiers.statistics import FeatureBatches, Statistics, in_blocks, unit_length
from kcl.nn.losses import Tensor, unit_rows
from kcl.nn.portable import einsum_dense
from kcl.nn.stored_names import stored_as
from kcl.pipelines.randomness import generator

_JITTER = 2e-5


def covariance_power(statistics: Statistics, power: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(statistics.scatter / statistics.counts.sum())
    return vectors * (np.maximum(values, 0) + _JITTER) ** power @ vectors.T


def spread_targets(statistics: Statistics) -> np.ndarray:
    """The class means, pushed apart along every direction in which they differ once whitened."""
    centre = statistics.means.mean(axis=0)
    whitening = covariance_power(statistics, -0.5)
    left, values, right = np.linalg.svd(
        (statistics.means - centre) @ whitening, full_matrices=False
    )
    # Centring leaves one value at zero, whose direction would depend on the classes' order.
    values += values > 1e-8 * values.max()
    return unit_length(left * values @ right @ whitening + centre)


def random_layer(rows: Tensor, projection: Tensor) -> Tensor:
    return ops.gelu(einsum_dense("nd,dm->nm", rows, projection), approximate=False)


class ContrastiveProjection(Solved):
    def __init__(
        self,
        capacity: int,
        width: int,
        *,
        seed: int,
        penalty: float,
        projection_width: int,
        heads: int,
        samples: int,
    ) -> None:
        super().__init__(capacity, projection_width, seed=seed)
        self.penalty = penalty
        self.samples = samples
        self.projections = [self.random_projection(f"projection{j}", width) for j in range(heads)]
        self.last_projection = self.random_projection("last_projection", width)
        blank = np.zeros((projection_width, width))
        self.to_targets = [self.constant(f"to_targets{j}", blank) for j in range(heads)]
        self.kept = [KeptStatistics(capacity, width, unit_rows)]
        for head in range(heads):
            mapping = functools.partial(self.hidden, head)
            statistics = KeptStatistics(capacity, projection_width, mapping)
            self.kept.append(stored_as(f"hidden_statistics{head}", statistics))

    def hidden(self, head: int, features: Tensor) -> Tensor:
        return random_layer(unit_rows(features), self.projections[head])

    def contrasted(self, directions: Tensor) -> Tensor:
        """The readout's input: a random layer on the mean of the heads' guesses at the target."""
        guesses = [
            unit_rows(einsum_dense("nm,md->nd", random_layer(directions, projection), weights))
            for projection, weights in zip(self.projections, self.to_targets, strict=True)
        ]
        return random_layer(sum(guesses[1:], guesses[0]) / len(guesses), self.last_projection)

    def call(self, features: Tensor) -> Tensor:
        return self.readout(self.contrasted(unit_rows(features)))

    def solve(self) -> np.ndarray:
        features = self.kept[0].read().present()
        targets = spread_targets(features)
        for kept, weights in zip(self.kept[1:], self.to_targets, strict=True):
            to_classes = ridge_weights(kept.read().present(), self.penalty, balanced=False)
            weights.assign(to_classes.T @ targets)
        classes = len(targets)
        replayed = Statistics.none(classes, self.width)
        for samples, labels in in_blocks(self.pseudo_replay(features), self.width):
            hidden = self.contrasted(ops.convert_to_tensor(samples, "float32")).numpy()
            replayed += Statistics.of(hidden, labels, classes)
        return ridge_weights(replayed, self.penalty, balanced=False)

    def pseudo_replay(self, features: Statistics) -> FeatureBatches:
        """Gaussian samples of each class, drawn in an order that its id has no say in."""
        random = generator(self.seed, "pseudo-replay")
        spread = covariance_power(features, 0.5)
        for label in np.argsort(features.means @ random.standard_normal(len(spread))):
            offsets = random.standard_normal((self.samples, len(spread))) @ spread
            yield features.means[label] + offsets, np.full(self.samples, label)
