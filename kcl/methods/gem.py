"""Gradient episodic memory (Lopez-Paz and Ranzato, NeurIPS 2017)."""

import numpy as np
import tensorflow as tf
from keras import ops
from scipy import linalg, optimize

from kcl.methods.base import Method, Terms
from kcl.nn.losses import Tensor
from kcl.options.baselines import GemOptions
from kcl.pipelines.batch import Batch
from kcl.pipelines.stream import TaskStream

_RIDGE = 1e-3


def project(gradient: np.ndarray, references: np.ndarray, least_dual: float) -> np.ndarray:
    """The gradient, bent so that it raises no reference's loss. It solves the dual programme."""
    products = references @ gradient
    if (products >= 0).all() or not np.isfinite(products).all():
        return gradient
    rows = references.astype(np.float64)
    gram = rows @ rows.T + _RIDGE * np.eye(len(rows))
    # With duals = least_dual + excess, it is least squares over excess >= 0.
    root = linalg.cholesky(gram)
    linear = products + least_dual * gram.sum(axis=1)
    excess, _ = optimize.nnls(root, -linalg.solve_triangular(root, linear, trans="T"))
    return gradient + (least_dual + excess).astype(np.float32) @ references


class Gem(Method):
    """A step may not raise the loss on any earlier task's stored images."""

    options_class = GemOptions

    def build_parts(self) -> None:
        super().build_parts()
        self.add_task_weight("slot_tasks", (self.options.buffer_size,), "int32")

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        self.fill_task_weight("slot_tasks", stream.stored.tasks)

    def update(self, batch: Batch) -> Terms:
        loss, gradient = self.flat_gradient(lambda: self.classification_loss(*batch.stream))
        if batch.has_replay:
            arguments = gradient, self.task_gradients(batch), self.options.memory_strength
            gradient = tf.numpy_function(project, arguments, tf.float32, stateful=False)
        self.descend_flat(gradient)
        return {"cross_entropy": loss}

    def task_gradients(self, batch: Batch) -> Tensor:
        """A row for each earlier task. The batch replays the whole memory."""
        tasks, stored = ops.take(self.task_weights["slot_tasks"], batch.read_slots), batch.replay

        def gradient(task: Tensor) -> Tensor:
            own = [tf.gather(values, tf.where(tasks == task)[:, 0]) for values in stored]
            return self.flat_gradient(lambda: self.classification_loss(*own))[1]

        earlier = tf.sort(tf.unique(tasks).y)
        return tf.map_fn(gradient, earlier, parallel_iterations=1, fn_output_signature=tf.float32)
