"""Runs a method's train_step, many steps a call."""

import contextlib
import logging
import math
import re
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from kcl.backend.machine import accelerators
from kcl.backend.strategies import Cluster
from kcl.backend.tracing import all_layers, computing_in
from kcl.errors import InputError, first_line
from kcl.methods.base import Method
from kcl.methods.building import check_variables
from kcl.options.experiment import ExecutionOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.reading import as_written

# For one call: the multiply-adds of its forward passes, which make about a second of training, and
# its pixels, of which the pipeline holds several calls' worth.
_CPU_BUDGET, _ACCELERATOR_BUDGET = (8e9, 2**21), (1e12, 2**24)
_MOST_STEPS = 100


def has_convolutions(backbone: keras.Model) -> bool:
    return any(len(weight.shape) > 2 for weight in backbone.weights)


def steps_per_call_by_rule(backbone: keras.Model, rows: int) -> int:
    """Enough to hide Python's share, few enough to answer a signal within about a second."""
    pixels = math.prod(backbone.input_shape[1:3])
    uses_per_weight = pixels / 16 if has_convolutions(backbone) else 1
    multiply_adds, most_pixels = _ACCELERATOR_BUDGET if accelerators() else _CPU_BUDGET
    by_time = multiply_adds / max(1, rows * backbone.count_params() * uses_per_weight)
    return int(np.clip(min(by_time, most_pixels / (rows * pixels)), 1, _MOST_STEPS))


def runner_for(method: Method, execution: ExecutionOptions, cluster: Cluster) -> "StepRunner":
    """What the options leave unset is chosen by rule."""
    backbone, options = method.backbone, method.options
    steps = execution.steps_per_call or steps_per_call_by_rule(backbone, options.rows_per_step)
    if cluster.name != "single":
        if execution.xla:
            logging.getLogger("kcl").info(f"--xla has no effect under {cluster.name}.")
        return StepRunner(method, steps, False, cluster.name == "tpu")
    # On a CPU, XLA's convolutions are slower than oneDNN's.
    faster = bool(accelerators()) or not has_convolutions(backbone)
    able = options.compiles and all(layer.supports_jit for layer in all_layers(method))
    by_rule = faster and able and not execution.deterministic
    xla = by_rule if execution.xla is None else execution.xla
    return StepRunner(method, steps, xla)


@contextlib.contextmanager
def _explaining_xla() -> Iterator[None]:
    try:
        yield
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
        if not re.search("XLA|tf2xla", error.message):
            raise
        operation = re.search(r"No registered '(\w+)'", error.message)
        cause = f"it lacks the operation {operation[1]}" if operation else first_line(error)
        raise InputError(f"XLA cannot compile the step ({cause}). Give --xla=false.") from error


class StepRunner:
    """A phase's step is traced for any batch size: for the first task, and for all later ones.

    XLA compiles it for the usual batch alone, since each new shape would cost a compilation.
    `static_shapes` is for a TPU, which cannot take the others at all.
    """

    def __init__(
        self, method: Method, steps_per_call: int, xla: bool, static_shapes: bool = False
    ) -> None:
        self.method, self.steps_per_call = method, steps_per_call
        self.xla, self.static_shapes = xla, static_shapes
        self._loops: dict[tuple, _Loop] = {}

    def __call__(self, batches: Batch, usual: bool) -> dict[str, np.ndarray]:
        """Train on batches stacked along the first axis. Returns each step's logs."""
        spec = self._spec(batches)
        shapes = spec.read_slots.shape[1], *(spec.new_rates or ())
        kind = self.method.current_phase.name, self.method.first_task, *shapes
        if kind not in self._loops:
            self._loops[kind] = _Loop(self.method, spec, self.steps_per_call)
            check_variables(self.method)  # tracing builds whatever layer was not built yet
        loop, steps, xla = self._loops[kind], len(batches.labels), self.xla and usual
        if xla and steps < self.steps_per_call:  # the unused steps are never run
            batches = batches.mapped(self._pad_steps)
        with _explaining_xla() if xla else contextlib.nullcontext():
            values = loop.function(xla)(batches, tf.constant(steps)).numpy()
        return dict(zip(loop.names, values[:steps].T, strict=True))

    def _pad_steps(self, tensor: tf.Tensor) -> tf.Tensor:
        missing = self.steps_per_call - len(tensor)
        return tf.concat([tensor, tf.zeros([missing, *tensor.shape[1:]], tensor.dtype)], axis=0)

    def _spec(self, example: Batch) -> Batch:
        def spec(tensor: tf.Tensor, unknown_axes: int) -> tf.TensorSpec:
            return tf.TensorSpec([None] * unknown_axes + tensor.shape[unknown_axes:], tensor.dtype)

        specs = example.mapped(lambda t: spec(t, 1 if self.static_shapes else 2))
        fixed = {"noise": example.noise, "new_rates": example.new_rates}
        specs = specs._replace(**tf.nest.map_structure(lambda t: spec(t, 1), fixed))
        if self.method.reads_replay_apart and example.read_slots.shape[1] == 0:
            return specs._replace(read_slots=spec(example.read_slots, 1))
        return specs


class _Loop:
    """One trace of the step, in a loop over stacked batches."""

    def __init__(self, method: Method, stacked: Batch, most_steps: int) -> None:
        self.names: list[str] = []
        self._stacked, self._most_steps = stacked, most_steps
        self._functions: dict[bool, Callable] = {}
        strategy = method.distribute_strategy

        def one_step(batch: Batch) -> tf.Tensor:
            with computing_in(method.backbone, method.precision):
                logs = strategy.run(as_written(method.train_step), (batch,))
            logs = strategy.experimental_local_results(logs)[0]
            self.names = list(logs)
            return tf.stack(list(logs.values()))

        single = stacked.mapped(lambda s: tf.TensorSpec(s.shape[1:], s.dtype))
        self._step = method.image_encoder.traced(one_step, single)

    def function(self, xla: bool) -> Callable[[Batch, tf.Tensor], tf.Tensor]:
        if xla not in self._functions:
            function = tf.function(self._many_steps, autograph=False, jit_compile=xla)
            steps = tf.TensorSpec([], tf.int32)
            self._functions[xla] = function.get_concrete_function(self._stacked, steps)
        return self._functions[xla]

    def _many_steps(self, batches: Batch, steps: tf.Tensor) -> tf.Tensor:
        def body(index: tf.Tensor, logs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            values = self._step(batches.step(index))
            return index + 1, tf.tensor_scatter_nd_update(logs, [[index]], [values])

        logs = tf.zeros([self._most_steps, len(self.names)])
        return tf.while_loop(lambda i, _: i < steps, body, (0, logs), parallel_iterations=1)[1]
