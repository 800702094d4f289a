"""Gradient episodic memory (Lopez-Paz and Ranzato, NeurIPS 2017)."""

import numpy as np
import tensorflow as tf
from keras import ops
from scipy import optimize

from kcl.methods.descent import Terms
from kcl.methods.shared.method import Method
from kcl.nn.losses import Tensor
from kcl.options.baselines import GemOptions
from kcl.pipelines.batch import Batch
from kcl.pipelines.stream import TaskStream

_RIDGE = 1e-3


def project(gradient: Tensor, references: Tensor, least_dual: float) -> Tensor:
    """The gradient, bent so that it raises no reference's loss."""
    gram = tf.matmul(references, references, transpose_b=True)
    arguments = gram, tf.matmul(references, gradient[:, None])[:, 0], least_dual
    duals = tf.numpy_function(solve_duals, arguments, tf.float32, stateful=False)
    return gradient + tf.matmul(tf.reshape(duals, [1, -1]), references)[0]


def solve_duals(gram: np.ndarray, products: np.ndarray, least: float) -> np.ndarray:
    """Minimises v' (gram + ridge) v / 2 + products' v over v >= least, unless none is negative."""
    if (products >= 0).all() or not np.isfinite([*gram, products]).all():
        return np.zeros_like(products)
    values, vectors = np.linalg.eigh(gram.astype(np.float64))
    scales = np.sqrt(np.maximum(values, 0) + _RIDGE)
    root = scales[:, None] * vectors.T
    # With v = least + excess, it is least squares over excess >= 0.
    excess, _ = optimize.nnls(root, -(products @ vectors) / scales - least * root.sum(axis=1))
    return (least + excess).astype(np.float32)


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
            gradient = project(gradient, self.task_gradients(batch), self.options.memory_strength)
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
