"""Gradient episodic memory (Lopez-Paz and Ranzato, NeurIPS 2017)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from keras import ops
from scipy import optimize

from kcl.backend import graph
from kcl.methods.shared.flat_gradients import WithFlatGradients
from kcl.methods.variables import fill
from kcl.nn.losses import Tensor, Terms
from kcl.options.fields import option
from kcl.options.methods import MemoryOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.memory_plan import MemoryPlan
from kcl.pipelines.streams.task_stream import TaskStream

_RIDGE = 1e-3


@dataclass(frozen=True)
class GemOptions(MemoryOptions):
    runs_on_replicas: ClassVar[bool] = False
    compiles: ClassVar[bool] = False

    memory_strength: float = option(0.5, "gamma: the least value of a dual variable.", at_least=0)

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(self.buffer_size, "ring", rows=self.buffer_size, finished_tasks_only=True)


def project(gradient: Tensor, references: Tensor, least_dual: float) -> Tensor:
    """The gradient, bent so that it raises no reference's loss."""
    gram = ops.einsum("kd,ld->kl", references, references)
    products = ops.einsum("kd,dl->kl", references, ops.expand_dims(gradient, 1))[:, 0]
    duals = ops.reshape(graph.in_numpy(solve_duals, gram, products, least_dual), [1, -1])
    return gradient + ops.einsum("lk,kd->ld", duals, references)[0]


def solve_duals(gram: np.ndarray, products: np.ndarray, least: float) -> np.ndarray:
    """Minimises v' (gram + ridge) v / 2 + products' v over v >= least, unless none is negative."""
    if (products >= 0).all() or not np.isfinite([*gram, products]).all():
        return np.zeros_like(products)
    values, vectors = np.linalg.eigh(gram.astype(np.float64))
    scales = np.sqrt(np.maximum(values, 0) + _RIDGE)
    root = scales[:, None] * vectors.T
    # With v = least + excess, it is least squares over excess >= 0.
    target = -(products @ vectors) / scales - least * root.sum(axis=1)
    excess, _ = optimize.nnls(root, target)
    return (least + excess).astype(np.float32)


class Gem(WithFlatGradients):
    """A step may not raise the loss on any earlier task's stored images."""

    options_class = GemOptions
    takes_stored_features = True

    def build_parts(self) -> None:
        super().build_parts()
        self.slot_tasks = self.add_task_weight("slot_tasks", (self.options.buffer_size,), "int64")

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        fill(self.slot_tasks, stream.stored.tasks)

    def update(self, batch: Batch) -> Terms:
        loss, gradient = self.flat_gradient(lambda: self.classification_loss(batch.stream))
        if batch.has_replay:
            gradient = project(gradient, self.task_gradients(batch), self.options.memory_strength)
        self.descend_flat(gradient)
        return {"cross_entropy": loss}

    def task_gradients(self, batch: Batch) -> Tensor:
        """A row for each earlier task. The batch replays the whole memory."""
        tasks = ops.cast(ops.take(self.slot_tasks, batch.read_slots), "int32")

        def gradient(task: Tensor) -> Tensor:
            stored = batch.replay.rows(tasks == task)
            _, of_task = self.flat_gradient(lambda: self.classification_loss(stored))
            return of_task

        return graph.map_in_order(gradient, graph.distinct(tasks), [sum(self.sizes)])
