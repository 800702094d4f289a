"""NAPA-VQ (Malepathirana et al., ICCV 2023). docs/methods/napa-vq.md has the formulas."""

import numpy as np
from keras import ops

from kcl.classifiers.coding_vectors import CodingVectors, distance_cross_entropy
from kcl.methods.shared.neighbourhood import NeighbourhoodGraph, adaptation_loss, refresh_edges
from kcl.methods.shared.prototypes import Prototypes, choose_among
from kcl.methods.shared.rehearsal import ExemplarFree
from kcl.nn.losses import Observed, Tensor, Terms
from kcl.nn.optimization import Gradients, Group, OptimizerConfig
from kcl.options.exemplar_free import NapaVqOptions
from kcl.pipelines.randomness import Noise
from kcl.pipelines.streams.task_stream import TaskStream


class NapaVq(ExemplarFree):
    """Coding vectors classify, and old classes are rehearsed as mixtures of neighbouring means."""

    options_class = NapaVqOptions

    def build_parts(self) -> None:
        super().build_parts()
        shape = self.capacity, self.rotations, self.feature_width
        self.head = CodingVectors(*shape, self.seed, self.options.logit_scale)
        self.graph = NeighbourhoodGraph(*shape, self.seed)
        self.prototypes = Prototypes(*shape)

    def feature_terms(self, features: Tensor, labels: Tensor, noise: dict) -> Terms:
        options = self.options
        terms = self.vector_terms(features, labels)
        if not self.first_task and options.prototype_augmentation != "none":
            weights = {"dce": options.prototype_weight, "na": options.prototype_adaptation_weight}
            for name, term in self.vector_terms(*self.augmented_prototypes(noise)).items():
                terms[f"prototype_{name}"] = weights[name] * term
        return terms | {
            "graph/mean_degree": Observed(self.graph.mean_degree(self.present_labels()))
        }

    def vector_terms(self, rows: Tensor, labels: Tensor) -> Terms:
        """DCE and NA for real or synthetic features. Each call updates the graph."""
        options, present = self.options, self.present_labels()
        squared = self.head(rows)
        terms = {"dce": distance_cross_entropy(squared, labels, present, options.logit_scale)}
        if options.neighbourhood_adaptation:
            edges = refresh_edges(
                self.graph.edges,
                ops.stop_gradient(squared),
                present,
                options.neighbours,
                options.edge_decay,
                options.edge_threshold,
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
            self.prototypes.estimate(self.moments(stream, "provisional prototypes"))
        if self.options.coding_init == "mean":
            new = ops.repeat(self.learned > self.old, self.rotations)[:, None]
            self.head.vectors.assign(ops.where(new, self.prototypes.means, self.head.vectors))

    def variable_groups(self) -> dict[str, Group]:
        options = self.options
        first, later = (
            OptimizerConfig(
                "sgd",
                rate,
                decay_every=options.coding_decay_every,
                decay_factor=options.decay_factor,
            )
            for rate in (options.base_coding_learning_rate, options.coding_learning_rate)
        )
        return {
            "backbone": self.group_from_options(self.backbone.trainable_variables),
            "coding_vectors": Group([self.head.vectors], first, later),
        }

    def learning_rate(self, group: str, epoch: int) -> float:
        """NA moves a vector by 2 * rate / (labels in the task) of its way; past 1 it overshoots."""
        rate = super().learning_rate(group, epoch)
        new_classes = max(1, int((self.learned.numpy() - self.old.numpy()).sum()))
        return min(rate, new_classes * self.rotations / 2) if group == "coding_vectors" else rate

    def descend(self, gradients: Gradients) -> None:
        of_new_vectors = self.freeze_old_vectors(*gradients["coding_vectors"])
        super().descend(gradients | {"coding_vectors": [of_new_vectors]})

    def freeze_old_vectors(self, gradient: Tensor) -> Tensor:
        return ops.where(ops.repeat(self.old > 0, self.rotations)[:, None], 0.0, gradient)

    def class_graphs(self) -> dict[str, np.ndarray]:
        return {
            "neighbourhood_graph": self.graph.edges.numpy()[:: self.rotations, :: self.rotations]
        }
