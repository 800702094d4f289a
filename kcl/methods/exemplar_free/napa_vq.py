"""NAPA-VQ (Malepathirana et al., ICCV 2023). docs/methods/napa-vq.md has the formulas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from keras import ops

from kcl.classifiers.coding_vectors import CodingVectors, distance_cross_entropy
from kcl.errors import InputError
from kcl.methods.shared.prototypes import Prototypes, choose_among
from kcl.methods.shared.rehearsal import PrototypeRehearsal, RehearsalOptions
from kcl.nn.losses import (
    Observed,
    Tensor,
    Terms,
    masked,
    pick,
)
from kcl.nn.optimization import Group, OptimizerConfig
from kcl.nn.per_class import ClassGraph
from kcl.options.fields import option
from kcl.options.methods import (
    Defaults,
)
from kcl.pipelines.randomness import Noise
from kcl.pipelines.streams.task_stream import TaskStream

# With this margin, an edge that has decayed exactly to the threshold goes in any precision.
_PRUNING_MARGIN = 1 + 1e-5


@dataclass(frozen=True)
class NapaVqOptions(RehearsalOptions):
    defaults: ClassVar[Defaults] = {
        "offline": {"base_learning_rate": 1e-3, "learning_rate": 1e-4},
        # One pass is too short to bring a random vector to its class.
        "online": {
            "coding_init": "mean",
            "base_coding_learning_rate": 0.5,
            "prototype_weight": 1.0,
        },
        "update": {
            "coding_init": "mean",
            "base_coding_learning_rate": 0.1,
            "coding_learning_rate": 0.1,
        },
        # On features learned from a few classes, one vector a class separates no later ones.
        "from_scratch": {"classifier": "covariance"},
    }

    prototype_augmentation: str = option(
        "neighbours",
        "Mix prototypes along the graph (NA-PA), add noise to them, or rehearse none.",
        choices=("neighbours", "gaussian", "none"),
    )
    neighbourhood_adaptation: bool = option(True, "Keep the graph, and use the NA loss.")
    prototype_adaptation_weight: float = option(
        1.0, "lambda 3: weight of the NA loss on augmented prototypes.", at_least=0
    )
    neighbours: int = option(15, "K: nearest coding vectors that a row connects.", at_least=1)
    edge_decay: float = option(0.9, "epsilon: fading of an unused edge.", above=0, at_most=1)
    edge_threshold: float = option(
        round(0.9**10, 10), "e_min: weaker edges are removed.", at_least=0, at_most=0.999
    )
    neighbour_sharpness: float = option(
        0.001, "alpha: multiplies squared distances in the NA weights.", at_least=0
    )
    min_prototype_share: float = option(
        0.5, "A class's own least share in an NA-PA mixture.", at_least=0, at_most=1
    )
    coding_init: str = option(
        "random",
        "New coding vectors are standard normal, or their class's mean feature.",
        choices=("random", "mean"),
    )
    coding_learning_rate: float = option(
        0.5, "SGD rate of the coding vectors; capped where it would overshoot.", above=0
    )
    base_coding_learning_rate: float = option(5.0, "The same, for the first task.", above=0)
    coding_decay_every: int = option(
        20, "Epochs after which that rate is multiplied by decay_factor.", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prototype_augmentation == "neighbours" and not self.neighbourhood_adaptation:
            raise InputError(
                "NA-PA needs the graph, which --neighbourhood_adaptation=false turns off. "
                "Set --prototype_augmentation to gaussian or none."
            )


def refresh_edges(
    edges: Tensor,
    squared: Tensor,
    present: Tensor,
    *,
    neighbours: int,
    decay: float,
    threshold: float,
) -> Tensor:
    """Connect each row's nearest vector to its next nearest; fade and prune its other edges."""
    _, nearest = ops.top_k(masked(-squared, present), min(neighbours, edges.shape[0]))
    winners = ops.broadcast_to(nearest[:, :1], ops.shape(nearest))
    pairs = ops.reshape(ops.stack([winners, nearest], axis=-1), (-1, 2))
    hits = ops.scatter(pairs, ops.take(ops.cast(present, "float32"), pairs[:, 1]), edges.shape)
    wins = ops.max(hits, axis=1, keepdims=True)  # a winner is among its own nearest
    edges = ops.where(hits > 0, 1.0, edges) * ops.power(decay, wins - hits)
    return ops.where(edges < threshold * _PRUNING_MARGIN, 0.0, edges)


def adaptation_loss(squared: Tensor, labels: Tensor, edges: Tensor, sharpness: float) -> Tensor:
    """NA: a row should be nearer to its own vector than to that vector's neighbours on average."""
    others = ops.one_hot(labels, edges.shape[0]) == 0
    adjacent = (ops.take(edges, labels, axis=0) > 0) & others & (squared > 0)
    weights = ops.where(adjacent, ops.softmax(masked(-sharpness * squared, adjacent)), 0.0)
    to_neighbours = ops.sum(ops.stop_gradient(weights) * squared, axis=1)
    return ops.mean(ops.relu(pick(squared, labels) - to_neighbours))


class NeighbourhoodGraph(ClassGraph):
    stored_name = "graph"

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"edges": np.eye(self.rows, dtype=np.float32)}

    def reset(self, classes: np.ndarray) -> None:
        kept = ~np.repeat(classes, self.rotations)
        initial = self.initial_values()["edges"]
        self.edges.assign(np.where(kept[:, None] & kept, self.edges.numpy(), initial))

    def strengths(self) -> np.ndarray:
        return self.edges.numpy()[:: self.rotations, :: self.rotations]

    def mean_degree(self, present: Tensor) -> Tensor:
        degrees = ops.sum(ops.cast(self.edges > 0, "float32"), axis=1) - 1
        return ops.sum(degrees) / ops.sum(ops.cast(present, "float32"))


class CodingVectorGroup(Group):
    """Plain SGD on the coding vectors, of which those of old classes are frozen."""

    def __init__(self, method: "NapaVq") -> None:
        options = method.options
        later = OptimizerConfig(
            "sgd",
            learning_rate=options.coding_learning_rate,
            decay_every=options.coding_decay_every,
            decay_factor=options.decay_factor,
        )
        first = replace(later, learning_rate=options.base_coding_learning_rate)
        super().__init__([method.head.vectors], first=first, later=later)
        self._learned = method.learned
        self._old = method.old
        self._rotations = method.rotations

    def rate(self, epoch: int, first_task: bool, factor: float = 1.0) -> float:
        """NA moves a vector by 2 * rate / (labels in the task) of its way; past 1 it overshoots."""
        new_classes = max(1, int((self._learned.numpy() - self._old.numpy()).sum()))
        return min(super().rate(epoch, first_task, factor), new_classes * self._rotations / 2)

    def apply(self, gradients: Sequence[Tensor | None], first_task: bool) -> None:
        [gradient] = gradients
        super().apply([self.without_old_rows(gradient)], first_task)

    def without_old_rows(self, gradient: Tensor) -> Tensor:
        return ops.where(ops.repeat(self._old > 0, self._rotations)[:, None], 0.0, gradient)


class NapaVq(PrototypeRehearsal):
    """Coding vectors classify, and old classes are rehearsed as mixtures of neighbouring means."""

    options_class = NapaVqOptions

    def build_parts(self) -> None:
        super().build_parts()
        self.head = CodingVectors(
            self.capacity,
            self.feature_width,
            rotations=self.rotations,
            seed=self.seed,
            scale=self.options.logit_scale,
        )
        self.graph = NeighbourhoodGraph(self.capacity, rotations=self.rotations)
        self.prototypes = Prototypes(self.capacity, self.feature_width, rotations=self.rotations)

    def feature_terms(self, features: Tensor, labels: Tensor, noise: dict) -> Terms:
        options = self.options
        terms = self.vector_terms(features, labels)
        if not self.first_task and options.prototype_augmentation != "none":
            prototypes, prototype_labels = self.augmented_prototypes(noise)
            of_prototypes = self.vector_terms(prototypes, prototype_labels)
            terms["prototype_dce"] = options.prototype_weight * of_prototypes["dce"]
            if options.neighbourhood_adaptation:
                terms["prototype_na"] = options.prototype_adaptation_weight * of_prototypes["na"]
        mean_degree = self.graph.mean_degree(self.present_labels())
        return terms | {"graph/mean_degree": Observed(mean_degree)}

    def vector_terms(self, rows: Tensor, labels: Tensor) -> Terms:
        """DCE and NA for real or synthetic features. Each call updates the graph."""
        options = self.options
        present = self.present_labels()
        squared = self.head(rows)
        terms = {"dce": distance_cross_entropy(squared, labels, present, options.logit_scale)}
        if options.neighbourhood_adaptation:
            edges = refresh_edges(
                self.graph.edges,
                ops.stop_gradient(squared),
                present,
                neighbours=options.neighbours,
                decay=options.edge_decay,
                threshold=options.edge_threshold,
            )
            terms["na"] = adaptation_loss(squared, labels, edges, options.neighbour_sharpness)
            self.graph.edges.assign((edges + ops.transpose(edges)) / 2)
        return terms

    def augmented_prototypes(self, noise: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        classes = self.draw_old_classes(noise)
        labels = classes * self.rotations
        if self.options.prototype_augmentation == "gaussian":
            return self.prototypes.with_noise(classes, noise["offset"]), labels
        return self.neighbour_mixtures(classes, noise), labels

    def neighbour_mixtures(self, classes: Tensor, noise: dict[str, Tensor]) -> Tensor:
        """NA-PA: a class's prototype, moved part of the way to one of its neighbours'."""
        labels = classes * self.rotations
        partners = choose_among(ops.take(self.graph.edges, labels, axis=0) > 0, noise["partner"])
        least = self.options.min_prototype_share
        return self.prototypes.mixed(labels, partners, least + (1 - least) * noise["share"])

    def noise(self) -> dict[str, Noise]:
        if self.options.prototype_augmentation == "gaussian":
            return super().noise()
        return dict.fromkeys(("class", "partner", "share"), Noise((self.options.batch_size,)))

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        mixes = not self.first_task and self.options.prototype_augmentation == "neighbours"
        if mixes or self.options.coding_init == "mean":
            sums, _ = self.feature_sums(stream, "provisional prototypes")
            self.prototypes.estimate(sums)
        if self.options.coding_init == "mean":
            new = ops.repeat(self.learned > self.old, self.rotations)[:, None]
            self.head.vectors.assign(ops.where(new, self.prototypes.means, self.head.vectors))

    def variable_groups(self) -> dict[str, Group]:
        return {
            "backbone": self.group_from_options(self.backbone.trainable_variables),
            "coding_vectors": CodingVectorGroup(self),
        }
