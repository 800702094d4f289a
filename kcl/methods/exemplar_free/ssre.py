"""Self-sustaining representation expansion (Zhu et al., CVPR 2022)."""

from dataclasses import dataclass
from typing import ClassVar

from keras import layers, ops

from kcl.backend.keras_internals import all_layers
from kcl.classifiers.linear import LinearHead
from kcl.classifiers.statistics import ClassSums
from kcl.encoders.adapter import SideBranches
from kcl.encoders.batch_norm import batch_norms, convolution_before, fold
from kcl.encoders.encoder import Encoder
from kcl.errors import InputError
from kcl.methods.base import Method
from kcl.methods.phase import Phase
from kcl.methods.shared.prototypes import PrototypeOptions, Prototypes, choose_among
from kcl.nn.losses import (
    Tensor,
    Terms,
    cosines,
    cross_entropies,
    cross_entropy,
    masked,
    norm,
)
from kcl.nn.optimization import Group
from kcl.options.fields import redeclared
from kcl.options.methods import Defaults
from kcl.pipelines.randomness import Noise
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class SsreOptions(PrototypeOptions):
    # A small network's features all resemble an old class, which leaves new images little weight.
    defaults: ClassVar[Defaults] = {
        "online": {"prototype_weight": 0.15, "feature_distillation_weight": 1.0},
        "update": {"prototype_weight": 1.0},
    }

    prototype_weight: float = redeclared(PrototypeOptions, "prototype_weight", 0.05)
    feature_distillation_weight: float = redeclared(
        PrototypeOptions, "feature_distillation_weight", 0.1
    )


def expandable(encoder: Encoder) -> list[layers.Conv2D]:
    """The 3x3 convolutions after the stem, once it is clear that the backbone can be rewritten."""
    convolutions = [each for each in all_layers(encoder.backbone) if type(each) is layers.Conv2D]
    found = [each for each in convolutions[1:] or convolutions if each.kernel_size == (3, 3)]
    stray = [
        layer.name for layer in batch_norms(encoder.backbone) if convolution_before(layer) is None
    ]
    if stray or not found:
        cause = f"{stray[0]} does not follow a plain Conv2D" if stray else "it has no 3x3 Conv2D"
        raise InputError(
            f"ssre cannot rewrite the backbone {encoder.name!r}: {cause}. "
            "Choose a ResNet, or freeze the backbone."
        )
    return found


class Ssre(Method):
    """After the first task only side branches learn, and are then merged into the backbone."""

    options_class = SsreOptions
    takes_stored_features = True

    def build_parts(self) -> None:
        encoder = self.image_encoder
        self.head = LinearHead(
            self.capacity, self.feature_width, seed=self.seed, scale=self.options.logit_scale
        )
        self.prototypes = Prototypes(self.capacity, self.feature_width)
        branches = SideBranches(encoder, [] if encoder.frozen else expandable(encoder))
        self.branches = self.add_task_layer("branches", branches)

    def variable_groups(self) -> dict[str, Group]:
        return {
            "head": self.group_from_options(self.head.trainable_variables),
            "backbone": self.group_from_options(self.backbone.trainable_variables),
            "branches": self.group_from_options(self.branches.trainable_variables),
        }

    def noise(self) -> dict[str, Noise]:
        return {"class": Noise((self.options.batch_size,))}

    def phases(self, stream: TaskStream) -> list[Phase]:
        if self.first_task:
            return [Phase("learning", groups=["head", "backbone"])]
        return [Phase("expansion", loss=self.expansion_terms, groups=["head", "branches"])]

    def scaled_logits(self, features: Tensor) -> Tensor:
        return masked(self.options.logit_scale * self.head(features), self.learned > 0)

    def loss_terms(self, batch: Batch) -> Terms:
        logits = self.scaled_logits(self.features(batch))
        return {"cross_entropy": cross_entropy(logits, batch.labels)}

    def expansion_terms(self, batch: Batch) -> Terms:
        """Images that resemble an old class are distilled, and the others are learned."""
        options = self.options
        means = self.prototypes.means
        features = self.branches.features(batch)
        old_features = self.features(batch, training=False)
        drifts = norm(features - ops.stop_gradient(old_features), axis=1)
        to_prototypes = cosines(ops.stop_gradient(features), means)
        likeness = ops.max(masked(to_prototypes, self.old > 0), axis=1)
        errors = cross_entropies(self.scaled_logits(features), batch.labels)
        old = choose_among(self.old > 0, batch.noise["class"])
        rehearsal = cross_entropy(self.scaled_logits(ops.take(means, old, axis=0)), old)
        return {
            "cross_entropy": ops.mean((1 - likeness) * errors),
            "distillation": options.feature_distillation_weight * ops.sum(likeness * drifts),
            "prototype_cross_entropy": options.prototype_weight * rehearsal,
        }

    def prepare_prediction(self, source: Source) -> None:
        if not self.image_encoder.frozen:
            if self.first_task:
                for layer in batch_norms(self.backbone):
                    fold(layer, convolution_before(layer))
            self.branches.merge()
        sums = ClassSums.none(self.capacity, self.feature_width)
        for features, labels in self.image_encoder.embed_batches(source):
            sums.add(features, labels)
        self.prototypes.include(sums)
        super().prepare_prediction(source)
