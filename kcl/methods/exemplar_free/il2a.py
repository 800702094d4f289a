"""Dual augmentation, of classes and of features (Zhu et al., NeurIPS 2021)."""

import math

import numpy as np
from keras import layers, ops

from kcl.classifiers.linear import LinearHead
from kcl.methods.base import Method
from kcl.methods.shared.prototypes import ClassGaussians, choose_among
from kcl.nn.losses import Tensor, Terms, cross_entropy, masked, norm
from kcl.options.exemplar_free import Il2aOptions
from kcl.pipelines.randomness import Noise
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream

_BETA, _LARGEST_IMBALANCE = 20, 0.1
_MOST_PAIRS = math.comb(100, 2)  # in a task of more classes, pairs share outputs


def mixing_shares(normals: Tensor) -> Tensor:
    """Beta(20, 20) as a ratio of two chi-squares. A share outside 0.4 to 0.6 becomes a half."""
    first, second = ops.unstack(ops.sum(ops.square(normals), axis=-1), axis=-1)
    shares = first / (first + second)
    return ops.where(ops.abs(shares - 0.5) > _LARGEST_IMBALANCE, 0.5, shares)


def pair_numbers(first: Tensor, second: Tensor) -> Tensor:
    """Each unordered pair of 0 to n - 1 gets its own number below n (n - 1) / 2."""
    low, high = ops.minimum(first, second), ops.maximum(first, second)
    return high * (high - 1) // 2 + low


class Il2a(Method):
    """Mixed images are classes for a task. An old class is rehearsed as its whole Gaussian."""

    options_class = Il2aOptions
    has_teacher = True

    def build_parts(self) -> None:
        shape = self.capacity, 1, self.feature_width
        self.head = LinearHead(*shape, self.seed, self.options.logit_scale)
        self.gaussians = ClassGaussians(*shape, self.seed)
        pairs = min(max(math.comb(self.capacity, 2), 1), _MOST_PAIRS)
        pair_head = layers.Dense(pairs, kernel_initializer="zeros")
        pair_head.build((None, self.feature_width))
        self.pair_head = self.add_task_layer("pair_head", pair_head)
        self.add_task_weight("places", (self.capacity,), "int32")  # among the task's classes
        self.add_task_weight("pairs", (), "int32")

    def noise(self) -> dict[str, Noise]:
        mixes = self.options.mixing_rounds, self.options.batch_size
        shares = Noise((*mixes, 2, 2 * _BETA), "normal")
        return {"partner": Noise(mixes), "share": shares, "class": Noise(mixes[1:])}

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        self.fill_task_weight("places", np.cumsum(self.class_mask(stream.classes)) - 1)
        self.task_weights["pairs"].assign(math.comb(len(stream.classes), 2))

    def with_mixed_classes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The batch, and its mixtures of two classes under labels beyond the capacity."""
        images, rows = ops.cast(batch.images, "float32"), ops.size(batch.labels)
        second = ops.reshape(ops.argsort(batch.noise["partner"][:, :rows], axis=1), [-1])
        first = ops.arange(ops.size(second), dtype="int32") % rows
        shares = ops.reshape(mixing_shares(batch.noise["share"][:, :rows]), [-1, 1, 1, 1])
        mixed = shares * ops.take(images, first, 0) + (1 - shares) * ops.take(images, second, 0)
        places = ops.take(self.task_weights["places"], batch.labels)
        one, other = ops.take(places, first), ops.take(places, second)
        labels, differ = self.capacity + pair_numbers(one, other) % _MOST_PAIRS, one != other
        return (
            ops.concatenate([images, mixed[differ]]),
            ops.concatenate([batch.labels, labels[differ]]),
        )

    def loss_terms(self, batch: Batch) -> Terms:
        (images, labels), options = self.with_mixed_classes(batch), self.options
        features, scale = self.features(images), options.logit_scale
        in_use = ops.arange(self.pair_head.units, dtype="int32") < self.task_weights["pairs"]
        of_classes = masked(scale * self.head(features), self.learned > 0)
        logits = ops.concatenate([of_classes, masked(scale * self.pair_head(features), in_use)], 1)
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
        rows, gaussians = self.head.kernel, self.gaussians
        gaps = ops.expand_dims(rows, 0) - ops.take(rows, classes, axis=0)[:, None]
        spread = ops.matmul(gaps, ops.take(gaussians.covariances, classes, axis=0))
        margins = self.options.covariance_strength / 2 * ops.sum(spread * gaps, axis=2)
        return self.head(ops.take(gaussians.means, classes, axis=0)) + margins

    def end_task(self, stream: TaskStream) -> None:
        embed, new = self.image_encoder.embed_all, np.flatnonzero(self.learned > self.old).tolist()
        self.gaussians.fit((label, embed(stream.source.of_class(label))) for label in new)
