"""Replay with momentum knowledge distillation (Michel et al., ICML 2024)."""

from dataclasses import dataclass
from typing import ClassVar

import keras
from keras import ops

from kcl.methods.replay.er import Er, ErOptions
from kcl.methods.shared.old_head import DistillationOptions
from kcl.nn.losses import Tensor, Terms, distillation
from kcl.options.fields import redeclared
from kcl.options.methods import Defaults, MemoryOptions, MethodOptions
from kcl.pipelines.streams.batch import Batch


@dataclass(frozen=True)
class ErMkdOptions(ErOptions):
    defaults: ClassVar[Defaults] = {
        "online": {"optimizer": "adam", "learning_rate": 5e-4},
        "run_on_photos": {"augmentation": "simclr"},
    }
    # It predicts halfway between teacher and student, with the student's BatchNorm statistics.
    average_share: ClassVar[float] = 0.5
    averages_batch_norm: ClassVar[bool] = False

    augmentation: str = redeclared(MethodOptions, "augmentation", tuned=True)
    weight_averaging: float = redeclared(MemoryOptions, "weight_averaging", 0.01, above=0)
    distillation_weight: float = redeclared(DistillationOptions, "distillation_weight", 5.5)
    distillation_temperature: float = redeclared(
        DistillationOptions, "distillation_temperature", 4.0
    )


class ErMkd(Er):
    """Two views should both agree with a teacher whose weights trail the student's."""

    options_class = ErMkdOptions
    needs_originals = True

    def loss_terms(self, batch: Batch) -> Terms:
        taught = self.teacher_logits(batch)
        augmented = self.logits(batch)
        plain = self.logits(batch.unaugmented)
        both = (self.divergence(taught, augmented) + self.divergence(taught, plain)) / 2
        return {
            "cross_entropy": self.joined_loss(augmented, batch),
            "distillation": self.options.distillation_weight * both,
        }

    def teacher_logits(self, batch: Batch) -> Tensor:
        begun = self.weight_average.steps > 0  # until then, the teacher is the student
        trailing = [
            (weight, ops.where(begun, average, weight))
            for weight, average in self.weight_average.pairs()
        ]
        with keras.StatelessScope(trailing):
            return ops.stop_gradient(self.logits(batch))

    def divergence(self, teacher: Tensor, student: Tensor) -> Tensor:
        tau = self.options.distillation_temperature
        return tau**2 * (distillation(student, teacher, tau) - distillation(teacher, teacher, tau))
