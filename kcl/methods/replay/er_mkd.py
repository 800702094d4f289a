"""Replay with momentum knowledge distillation (Michel et al., ICML 2024)."""

import keras
from keras import ops

from kcl.methods.replay.er import Er
from kcl.nn.averaging import WeightAverage
from kcl.nn.losses import Tensor, Terms, distillation
from kcl.options.baselines import ErMkdOptions
from kcl.pipelines.streams.batch import Batch


class ErMkd(Er):
    """Two views should both agree with a teacher whose weights trail the student's."""

    options_class = ErMkdOptions
    needs_originals = True

    def weight_average(self) -> WeightAverage:
        """It predicts halfway between the two, with the student's BatchNorm statistics."""
        return WeightAverage(self.trainable_variables, self.options.weight_averaging, share=0.5)

    def loss_terms(self, batch: Batch) -> Terms:
        begun = self.average.steps > 0  # until then, the teacher is the student
        trailing = [(v, ops.where(begun, average, v)) for v, average in self.average.pairs()]
        with keras.StatelessScope(trailing):
            taught = ops.stop_gradient(self.logits(batch))
        augmented, plain = self.logits(batch), self.logits(batch.unaugmented)
        both = (self.divergence(taught, augmented) + self.divergence(taught, plain)) / 2
        return {
            "cross_entropy": self.joined_loss(augmented, batch),
            "distillation": self.options.distillation_weight * both,
        }

    def divergence(self, teacher: Tensor, student: Tensor) -> Tensor:
        tau = self.options.distillation_temperature
        return tau**2 * (distillation(student, teacher, tau) - distillation(teacher, teacher, tau))
