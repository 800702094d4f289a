"""Dual augmentation, of classes and of features (Zhu et al., NeurIPS 2021)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from keras import layers, ops

from kcl.classifiers.linear import LinearHead
from kcl.methods.base import Method
from kcl.methods.shared.prototypes import PrototypeOptions, choose_among
from kcl.methods.variables import fill
from kcl.nn.losses import Tensor, Terms, cross_entropy, masked, norm
from kcl.nn.per_class import PerClass
from kcl.options.fields import option, redeclared
from kcl.options.methods import Defaults
from kcl.pipelines.randomness import Noise
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream

_BETA = 20  # both parameters of the distribution of the mixing shares
_LARGEST_IMBALANCE = 0.1
_MOST_PAIRS = math.comb(100, 2)  # in a task of more classes, pairs share outputs


@dataclass(frozen=True)
class Il2aOptions(PrototypeOptions):
    compiles: ClassVar[bool] = False  # the number of mixtures differs from step to step
    runs_on_replicas: ClassVar[bool] = False
    defaults: ClassVar[Defaults] = {
        "online": {"prototype_weight": 1.0, "feature_distillation_weight": 10.0}
    }

    prototype_weight: float = redeclared(PrototypeOptions, "prototype_weight", 0.3)  # as for PASS
    feature_distillation_weight: float = redeclared(
        PrototypeOptions, "feature_distillation_weight", 1.0
    )
    mixing_rounds: int = option(
        4, "How often a batch's images are paired and mixed.", at_least=1, at_most=64
    )
    covariance_strength: float = option(
        2.5, "rho: multiplies an old class's covariance.", at_least=0
    )


def mixing_shares(normals: Tensor) -> Tensor:
    """Beta(20, 20) as a ratio of two chi-squares. A share outside 0.4 to 0.6 becomes a half."""
    first, second = ops.unstack(ops.sum(ops.square(normals), axis=-1), axis=-1)
    shares = first / (first + second)
    return ops.where(ops.abs(shares - 0.5) > _LARGEST_IMBALANCE, 0.5, shares)


def pair_numbers(first: Tensor, second: Tensor) -> Tensor:
    """Each unordered pair of 0 to n - 1 gets its own number below n (n - 1) / 2."""
    low = ops.minimum(first, second)
    high = ops.maximum(first, second)
    return high * (high - 1) // 2 + low


class ClassGaussians(PerClass):
    stored_name = "gaussians"

    def initial_values(self) -> dict[str, np.ndarray]:
        return {
            "means": np.zeros((self.rows, self.width)),
            "covariances": np.zeros((self.rows, self.width, self.width), np.float32),
        }

    def fit(self, features_by_label: Iterable[tuple[int, np.ndarray]]) -> None:
        means = np.array(self.means.numpy())
        covariances = np.array(self.covariances.numpy())
        for label, features in features_by_label:
            means[label] = features.mean(axis=0)
            offsets = features - means[label]
            covariances[label] = offsets.T @ offsets / max(len(features) - 1, 1)
        self.means.assign(means)
        self.covariances.assign(covariances)


class Il2a(Method):
    """Mixed images are classes for a task. An old class is rehearsed as its whole Gaussian."""

    options_class = Il2aOptions
    has_teacher = True

    def build_parts(self) -> None:
        self.head = LinearHead(
            self.capacity, self.feature_width, seed=self.seed, scale=self.options.logit_scale
        )
        self.gaussians = ClassGaussians(self.capacity, self.feature_width)
        outputs = min(max(math.comb(self.capacity, 2), 1), _MOST_PAIRS)
        pair_head = layers.Dense(outputs, kernel_initializer="zeros")
        pair_head.build((None, self.feature_width))
        self.pair_head = self.add_task_layer("pair_head", pair_head)
        self.places = self.add_task_weight("places", (self.capacity,), "int64")  # within the task
        self.pairs = self.add_task_weight("pairs", (), "int64")

    def noise(self) -> dict[str, Noise]:
        rounds = self.options.mixing_rounds
        rows = self.options.batch_size
        return {
            "partner": Noise((rounds, rows)),
            "share": Noise((rounds, rows, 2, 2 * _BETA), "normal"),
            "class": Noise((rows,)),
        }

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        fill(self.places, np.cumsum(self.class_mask(stream.classes)) - 1)
        self.pairs.assign(math.comb(len(stream.classes), 2))

    def with_mixed_classes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The batch, and its mixtures of two classes under labels beyond the capacity."""
        images = ops.cast(batch.images, "float32")
        rows = ops.size(batch.labels)
        second = ops.reshape(ops.argsort(batch.noise["partner"][:, :rows], axis=1), [-1])
        first = ops.arange(ops.size(second), dtype="int32") % rows
        shares = ops.reshape(mixing_shares(batch.noise["share"][:, :rows]), [-1, 1, 1, 1])
        mixed = shares * ops.take(images, first, 0) + (1 - shares) * ops.take(images, second, 0)

        places = ops.cast(ops.take(self.places, batch.labels), "int32")
        first_class = ops.take(places, first)
        second_class = ops.take(places, second)
        labels = self.capacity + pair_numbers(first_class, second_class) % _MOST_PAIRS
        differ = first_class != second_class
        return (
            ops.concatenate([images, mixed[differ]]),
            ops.concatenate([batch.labels, labels[differ]]),
        )

    def loss_terms(self, batch: Batch) -> Terms:
        options = self.options
        scale = options.logit_scale
        images, labels = self.with_mixed_classes(batch)
        features = self.features(images)
        pairs_in_use = ops.arange(self.pair_head.units, dtype="int64") < self.pairs
        of_classes = masked(scale * self.head(features), self.learned > 0)
        of_pairs = masked(scale * self.pair_head(features), pairs_in_use)
        logits = ops.concatenate([of_classes, of_pairs], axis=1)
        terms = {"cross_entropy": cross_entropy(logits, labels)}
        if self.first_task:
            return terms
        old = choose_among(self.old > 0, batch.noise["class"])
        rehearsal = cross_entropy(masked(scale * self.semantic_logits(old), self.learned > 0), old)
        drift = norm(features - self.teacher(images))  # one norm over the whole batch
        return terms | {
            "semantic_augmentation": options.prototype_weight * rehearsal,
            "distillation": options.feature_distillation_weight * drift,
        }

    def semantic_logits(self, classes: Tensor) -> Tensor:
        """Their cross-entropy bounds its expectation over features of these classes' Gaussians."""
        rows = self.head.kernel
        gaps = ops.expand_dims(rows, 0) - ops.take(rows, classes, axis=0)[:, None]
        spread = ops.matmul(gaps, ops.take(self.gaussians.covariances, classes, axis=0))
        margins = self.options.covariance_strength / 2 * ops.sum(spread * gaps, axis=2)
        return self.head(ops.take(self.gaussians.means, classes, axis=0)) + margins

    def end_task(self, stream: TaskStream) -> None:
        new_classes = np.flatnonzero(self.learned > self.old).tolist()
        self.gaussians.fit(
            (label, self.embed_now(stream.source.of_class(label))) for label in new_classes
        )
