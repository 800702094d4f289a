"""Synaptic intelligence (Zenke et al., ICML 2017)."""

from dataclasses import dataclass
from typing import Any

from keras import ops

import kcl


@dataclass(frozen=True)
class SiOptions(kcl.MethodOptions):
    surrogate_weight: float = kcl.option(0.3, "c: weight of the surrogate loss.", at_least=0)
    damping: float = kcl.option(0.1, "xi: added to a weight's squared move in a task.", above=0)


class Si(kcl.Method):
    """A weight is held the more firmly, the more its moves have lowered earlier tasks' losses."""

    options_class = SiOptions
    takes_stored_features = True
    relearns_known_images = True

    def build_parts(self) -> None:
        super().build_parts()
        self.importance = []
        self.starts = []
        self.paths = []
        for index, weight in enumerate(self.trainable_variables):
            importance = self.add_weight(weight.shape, "zeros", trainable=False)
            importance.stored_name = f"importance/{index}"
            self.importance.append(importance)
            self.starts.append(self.add_task_weight(f"start/{index}", weight.shape))
            self.paths.append(self.add_task_weight(f"path/{index}", weight.shape))

    def begin_task(self, stream: kcl.TaskStream) -> None:
        super().begin_task(stream)
        for start, weight in zip(self.starts, self.trainable_variables, strict=True):
            start.assign(weight.value)

    def loss_terms(self, batch: kcl.Batch) -> dict[str, Any]:
        return {"cross_entropy": self.classification_loss(batch)}

    def update(self, batch: kcl.Batch) -> dict[str, Any]:
        weights = self.trainable_variables
        terms, gradients = self.gradients(lambda: self.loss_terms(batch))
        before = [ops.copy(weight.value) for weight in weights]
        # Any stiffer, and a step would carry a weight past its start.
        stiffest = 1 / (2 * self.options.learning_rate)
        surrogate = 0.0
        steps = []
        for weight, gradient, start, importance in zip(
            weights, gradients, self.starts, self.importance, strict=True
        ):
            stiffness = ops.minimum(self.options.surrogate_weight * importance, stiffest)
            surrogate += ops.sum(stiffness * ops.square(weight - start))
            steps.append(None if gradient is None else gradient + 2 * stiffness * (weight - start))
        self.descend(steps)
        for path, gradient, then, now in zip(self.paths, gradients, before, weights, strict=True):
            if gradient is not None:
                path.assign(path - gradient * (now - then))
        return terms | {"surrogate": ops.convert_to_tensor(surrogate)}

    def end_task(self, stream: kcl.TaskStream) -> None:
        for importance, path, start, end in zip(
            self.importance, self.paths, self.starts, self.trainable_variables, strict=True
        ):
            earned = path / (ops.square(end - start) + self.options.damping)
            importance.assign(ops.relu(importance + earned))
