"""Elastic weight consolidation, online (Kirkpatrick et al., 2017; Schwarz et al., 2018)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from keras import ops

from kcl.backend import graph
from kcl.backend.gradients import value_and_gradient
from kcl.methods.finetune import Finetune
from kcl.nn.averaging import Shadow
from kcl.nn.losses import Tensor, Terms, cross_entropy
from kcl.nn.stored_names import stored_as
from kcl.options.fields import option
from kcl.options.methods import Defaults, MethodOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.reading import arrays_in_order
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class EwcOptions(MethodOptions):
    # One pass ends far from a minimum, where gradients are large and so is the Fisher information.
    defaults: ClassVar[Defaults] = {"online": {"consolidation_weight": 10.0}}

    consolidation_weight: float = option(1000.0, "lambda: weight of the penalty.", at_least=0)
    fisher_decay: float = option(
        1.0, "gamma: multiplies earlier tasks' Fisher information.", at_least=0, at_most=1
    )
    fisher_images: int | None = option(
        None, "Estimate it from a sample of each task. Unset, from every image.", at_least=1
    )


class Ewc(Finetune):
    """Weights are held near their last values, the more firmly the more earlier tasks used them."""

    options_class = EwcOptions

    def build_parts(self) -> None:
        super().build_parts()
        self.fisher = stored_as("fisher", Shadow(self.trainable_variables))
        self.earlier = stored_as("earlier", Shadow(self.trainable_variables))

    def loss_terms(self, batch: Batch) -> Terms:
        terms = super().loss_terms(batch)
        if self.first_task:
            return terms
        parts = zip(
            self.fisher.weights, self.trainable_variables, self.earlier.weights, strict=True
        )
        weight = self.options.consolidation_weight
        # Any stiffer, and a step would carry a weight past its old value.
        stiffest = 1 / (2 * self.options.learning_rate)
        penalty = sum(
            ops.sum(ops.minimum(weight * fisher, stiffest) * ops.square(now - then))
            for fisher, now, then in parts
        )
        return terms | {"consolidation": penalty}

    def information(self, images: Tensor, labels: Tensor) -> list[Tensor]:
        """The sum over the images of p(y|x) times the squared gradient of log p(y|x)."""
        variables = self.trainable_variables

        def add(row: Tensor, sums: list[Tensor]) -> list[Tensor]:
            image = images[row][None]
            label = labels[row][None]
            loss, gradients = value_and_gradient(
                lambda: cross_entropy(self.logits(image, training=False), label), variables
            )
            pairs = zip(sums, gradients, strict=True)
            return [total + ops.exp(-loss) * ops.square(gradient) for total, gradient in pairs]

        zeros = [ops.zeros(variable.shape) for variable in variables]
        return ops.fori_loop(0, ops.size(labels), add, zeros)

    @cached_property
    def _traced_information(self) -> Any:
        encoder = self.image_encoder
        return encoder.traced(self.information, encoder.images_spec, graph.Spec([None], "int32"))

    def end_task(self, stream: TaskStream) -> None:
        order = self.random("fisher").permutation(len(stream.source))
        sample = stream.source.take(order[: self.options.fisher_images])
        for fisher in self.fisher.weights:
            fisher.assign(self.options.fisher_decay * fisher)
        for images, labels in arrays_in_order(sample):
            sums = self._traced_information(ops.cast(images, "float32"), labels)
            for fisher, total in zip(self.fisher.weights, sums, strict=True):
                fisher.assign_add(total / len(sample))
        for earlier, now in zip(self.earlier.weights, self.trainable_variables, strict=True):
            earlier.assign(now.value)
