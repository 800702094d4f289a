"""Runs a method's train_step, many steps a call."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kcl.methods.base import Method
from kcl.nn.execution import computing_in, cpu_convolutions
from kcl.pipelines.reading import as_written
from kcl.pipelines.stream import Batch

_MULTIPLY_ADDS_PER_CALL = 8e9  # in forward passes; about a second of training on two cores
_MOST_STEPS = 100


def has_convolutions(backbone: keras.Model) -> bool:
    return any(len(weight.shape) > 2 for weight in backbone.weights)


def steps_per_call_by_rule(backbone: keras.Model, rows: int) -> int:
    """Enough to hide Python's share, few enough to answer a signal within about a second."""
    pixels = math.prod(backbone.input_shape[1:3])
    uses_per_weight = pixels / 16 if has_convolutions(backbone) else 1
    cost = rows * max(backbone.count_params() * uses_per_weight, 100 * pixels)
    return int(np.clip(_MULTIPLY_ADDS_PER_CALL / cost, 1, _MOST_STEPS))


class _Loop(NamedTuple):
    names: list[str]
    plain: Callable[[Batch, tf.Tensor], tf.Tensor]
    compiled: Callable[[Batch, tf.Tensor], tf.Tensor]


class StepRunner:
    """The step is traced for any batch size: once for the first task, once for all later ones.

    XLA compiles it for full batches alone, since each new shape would cost a compilation.
    `static_shapes` is for a TPU, which cannot take the others at all.
    """

    def __init__(
        self, method: Method, steps_per_call: int, xla: bool, static_shapes: bool = False
    ) -> None:
        self.method, self.steps_per_call = method, steps_per_call
        self.xla, self.static_shapes = xla, static_shapes
        self._loops: dict[bool, _Loop] = {}

    def __call__(self, batches: Batch, full: bool) -> dict[str, np.ndarray]:
        """Train on batches stacked along the first axis. Returns each step's logs."""
        if self.method.first_task not in self._loops:
            self._loops[self.method.first_task] = self._trace(batches)
        loop = self._loops[self.method.first_task]
        steps, run = len(batches.labels), loop.plain
        if self.xla and full:
            run = loop.compiled
            if steps < self.steps_per_call:  # the unused steps are never run
                batches = tf.nest.map_structure(self._pad_steps, batches)
        values = run(batches, tf.constant(steps)).numpy()
        return dict(zip(loop.names, values[:steps].T, strict=True))

    def _pad_steps(self, tensor: tf.Tensor) -> tf.Tensor:
        missing = self.steps_per_call - len(tensor)
        return tf.concat([tensor, tf.zeros([missing, *tensor.shape[1:]], tensor.dtype)], axis=0)

    def _trace(self, example: Batch) -> _Loop:
        method, strategy = self.method, self.method.distribute_strategy
        names: list[str] = []
        accelerated = self.static_shapes or tf.config.list_physical_devices("GPU")
        kernels = contextlib.nullcontext() if accelerated else cpu_convolutions(method.backbone)

        def spec(tensor: tf.Tensor, unknown_axes: int) -> tf.TensorSpec:
            return tf.TensorSpec([None] * unknown_axes + tensor.shape[unknown_axes:], tensor.dtype)

        *by_row, noise = example
        stacked = Batch._make(
            [spec(tensor, 1 if self.static_shapes else 2) for tensor in by_row]
            + [{name: spec(tensor, 1) for name, tensor in noise.items()}]
        )

        def one_step(batch: Batch) -> tf.Tensor:
            with computing_in(method.backbone, method.precision), kernels:
                logs = strategy.run(as_written(method.train_step), (batch,))
            logs = strategy.experimental_local_results(logs)[0]
            names[:] = logs
            return tf.stack(list(logs.values()))

        single = tf.nest.map_structure(lambda s: tf.TensorSpec(s.shape[1:], s.dtype), stacked)
        step = tf.function(one_step, autograph=False).get_concrete_function(single)

        def many_steps(batches: Batch, steps: tf.Tensor) -> tf.Tensor:
            def body(index: tf.Tensor, logs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                values = step(tf.nest.map_structure(lambda t: tf.gather(t, index), batches))
                return index + 1, tf.tensor_scatter_nd_update(logs, [[index]], [values])

            logs = tf.zeros([self.steps_per_call, len(names)])
            return tf.while_loop(lambda i, _: i < steps, body, (0, logs), parallel_iterations=1)[1]

        signature = [stacked, tf.TensorSpec([], tf.int32)]
        plain, compiled = (
            tf.function(many_steps, autograph=False, jit_compile=xla).get_concrete_function(
                *signature
            )
            for xla in (False, self.xla)
        )
        return _Loop(names, plain, compiled)
