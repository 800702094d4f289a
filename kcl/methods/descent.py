"""The part of a method that rotations loss terms into updates: the train_step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from kcl.nn.flat import flatten, unflatten
from kcl.nn.losses import Tensor
from kcl.nn.optimization import Group, LossScale
from kcl.pipelines.batch import Batch

Terms = dict[str, Tensor]
Gradients = dict[str, list[Tensor]]  # by group, in the order of its variables


class Observed(NamedTuple):
    """A value among the loss terms that is recorded but is no part of the loss."""

    value: Tensor


def _total(terms: Terms) -> Tensor:
    return tf.add_n([term for term in terms.values() if not isinstance(term, Observed)])


class Descent(keras.Model):
    groups: dict[str, Group]
    loss_scale: LossScale | None
    average: Any  # a WeightAverage, or None
    tasks_begun: int

    @property
    def first_task(self) -> bool:
        return self.tasks_begun <= 1

    def loss_terms(self, batch: Batch) -> Terms:
        """Named, weighted terms over the global batch. The loss is their sum."""
        raise TypeError(f"{type(self).__name__} must define loss_terms(batch).")

    def update(self, batch: Batch) -> Terms:
        """One step of learning. Returns the terms to record."""
        terms, gradients = self.gradients(lambda: self.loss_terms(batch))
        self.descend(gradients)
        return terms

    def gradients(self, loss_terms: Callable[[], Terms]) -> tuple[Terms, Gradients]:
        """The terms, and the gradient of their sum. On a replica, that replica's share of it."""
        scale = self.loss_scale.scale if self.loss_scale else 1.0
        with tf.GradientTape() as tape:
            terms = loss_terms()
            # Every replica computes the whole loss, and their gradients are summed.
            share = _total(terms) * scale / self.distribute_strategy.num_replicas_in_sync
        variables = {name: [v.value for v in g.variables] for name, g in self.groups.items()}
        gradients = tape.gradient(share, variables)
        if self.loss_scale:
            gradients = tf.nest.map_structure(lambda g: g if g is None else g / scale, gradients)
        return terms, gradients

    def flat_gradient(self, loss: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """A loss, and its gradient over the group "network" as one vector."""
        terms, gradients = self.gradients(lambda: {"loss": loss()})
        return terms["loss"], flatten(gradients["network"], self.groups["network"].variables)

    def descend_flat(self, gradient: Tensor) -> None:
        self.descend({"network": unflatten(gradient, self.groups["network"].variables)})

    def descend(self, gradients: Gradients) -> None:
        for name, own in gradients.items():
            self.groups[name].apply(own, self.first_task)

    def train_step(self, batch: Batch) -> Terms:
        """`update`, undone if it overflows. Returns the terms and their sum."""
        before = [(variable, tf.identity(variable.value)) for variable in self._undoable()]
        terms = self.update(batch)
        if self.average is not None:
            self.average.follow()
        if self.loss_scale:
            # A cond would not do: it cannot hold collectives.
            finite = self.loss_scale.update([v.value for v in self.trainable_variables])
            for variable, value in before:
                variable.assign(tf.where(finite, variable.value, value))
        return {"loss": _total(terms)} | {
            name if isinstance(term, Observed) else f"loss/{name}": (
                term.value if isinstance(term, Observed) else term
            )
            for name, term in terms.items()
        }

    def _undoable(self) -> list[keras.Variable]:
        if self.loss_scale is None:
            return []
        return [*self.weights, *(v for group in self.groups.values() for v in group.state())]
