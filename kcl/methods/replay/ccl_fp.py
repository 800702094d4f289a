"""CCL-FP (Han and Guo, BMVC). docs/methods/ccl-fp.md has the formulas."""

from dataclasses import dataclass

from keras import ops

from kcl.methods.replay.er import Er, ErOptions
from kcl.nn.losses import Observed, Tensor, Terms, distances, same_row
from kcl.options.fields import option
from kcl.pipelines.streams.batch import Batch


@dataclass(frozen=True)
class CclFpOptions(ErOptions):
    propagation_weight: float = option(
        0.5, "w: the share of the previous task's features in the blend.", at_least=0, at_most=1
    )
    propagation_sharpness: float = option(
        0.1, "eta: multiplies distances in the affinity.", above=0
    )
    rehearsal_weight: float = option(0.1, "alpha: weight of contrastive rehearsal.", at_least=0)
    contrastive_sharpness: float = option(
        0.1, "tau: multiplies distances in the contrastive losses.", above=0
    )


def propagate(features: Tensor, old_features: Tensor, affinity: Tensor, weight: float) -> Tensor:
    return (1 - weight) * features + weight * ops.matmul(affinity, old_features)


def diagonal_mean(matrix: Tensor) -> Tensor:
    return ops.mean(ops.sum(ops.where(same_row(matrix), matrix, 0.0), axis=1))


def contrastive_rehearsal(similarity: Tensor) -> Tensor:
    """Each image's feature should be nearer to its own old feature than to any other's."""
    return -diagonal_mean(ops.log_softmax(similarity))


class CclFp(Er):
    """Replay whose features are tied to those of the previous task."""

    options_class = CclFpOptions
    has_teacher = True

    def loss_terms(self, batch: Batch) -> Terms:
        return self.feature_terms(self.features(batch), batch)

    def feature_terms(self, features: Tensor, batch: Batch) -> Terms:
        if self.first_task:
            return {"cross_entropy": self.joined_loss(self.training_logits(features), batch)}
        options = self.options
        old_features = self.teacher(batch)
        distance = distances(features, old_features)
        affinity = ops.softmax(-options.propagation_sharpness * distance)
        blended = propagate(features, old_features, affinity, options.propagation_weight)
        rehearsal = contrastive_rehearsal(-options.contrastive_sharpness * distance)
        return {
            "cross_entropy": self.joined_loss(self.training_logits(blended), batch),
            "rehearsal": options.rehearsal_weight * rehearsal,
            "self_affinity": Observed(diagonal_mean(affinity)),  # near 1, propagation is idle
        }
