"""Runs a method's train_step, many steps a call."""

import functools
import logging
import math

import keras
import numpy as np
import tensorflow as tf

from kcl.backend.graph import Tensor, as_written, map_tensors
from kcl.backend.keras_internals import all_layers
from kcl.backend.machine import accelerators
from kcl.backend.step_loop import StepLoop
from kcl.backend.strategies import Cluster
from kcl.backend.tracing import lock_of
from kcl.methods.base import Method
from kcl.methods.mistakes import check_variables, refuse_head_beyond_the_step
from kcl.methods.python_state import TracedAttributes
from kcl.options.execution import ExecutionOptions
from kcl.pipelines.streams.batch import Batch

_MOST_STEPS = 100
# The multiply-adds of a call's forward passes, which make about a second of training.
_MULTIPLY_ADDS = {"cpu": 8e9, "accelerator": 1e12}
# A call's pixels, of which the pipeline holds several calls' worth.
_MOST_PIXELS = {"cpu": 2**21, "accelerator": 2**24}


def has_convolutions(backbone: keras.Model) -> bool:
    return any(len(weight.shape) > 2 for weight in backbone.weights)


def steps_per_call_by_rule(backbone: keras.Model, rows: int) -> int:
    """Enough to hide Python's share, few enough to answer a signal within about a second."""
    device = "accelerator" if accelerators() else "cpu"
    pixels = math.prod(backbone.input_shape[1:3])
    uses_per_weight = pixels / 16 if has_convolutions(backbone) else 1
    by_time = _MULTIPLY_ADDS[device] / max(1, rows * backbone.count_params() * uses_per_weight)
    by_memory = _MOST_PIXELS[device] / (rows * pixels)
    return int(np.clip(min(by_time, by_memory), 1, _MOST_STEPS))


def xla_by_rule(method: Method) -> bool:
    # On a CPU, XLA's convolutions are slower than oneDNN's.
    faster = bool(accelerators()) or not has_convolutions(method.backbone)
    able = method.options.compiles and all(layer.supports_jit for layer in all_layers(method))
    return faster and able


def runner_for(method: Method, execution: ExecutionOptions, cluster: Cluster) -> "StepRunner":
    """What the options leave unset is chosen by rule."""
    steps = execution.steps_per_call
    if steps is None:
        steps = steps_per_call_by_rule(method.backbone, method.options.rows_per_step)
    if cluster.name != "single":
        if execution.xla:
            logging.getLogger("kcl").info(f"--xla has no effect under {cluster.name}.")
        return StepRunner(method, steps, xla=False, static_shapes=cluster.name == "tpu")
    xla = execution.xla
    if xla is None:
        xla = xla_by_rule(method) and not execution.deterministic
    return StepRunner(method, steps, xla=xla)


class StepRunner:
    """A phase's step is traced for any batch size: for the first task, and for all later ones.

    XLA compiles it for the usual batch alone, since each new shape would cost a compilation.
    `static_shapes` is for a TPU, which cannot take the others at all.
    """

    def __init__(
        self, method: Method, steps_per_call: int, xla: bool, static_shapes: bool = False
    ) -> None:
        self.steps_per_call = steps_per_call
        self.xla = xla
        self.static_shapes = static_shapes
        self.take(method)

    def take(self, method: Method) -> None:
        self.method = method
        self._loops: dict[tuple, StepLoop] = {}
        self._traced_attributes: dict[tuple, TracedAttributes] = {}

    def __call__(self, batches: Batch, usual: bool) -> dict[str, np.ndarray]:
        """Trains on batches stacked along the first axis. Returns each step's logs."""
        method = self.method
        spec = self._spec(batches)
        replayed_rows = spec.read_slots.shape[1]
        scheduled_groups = tuple(spec.new_rates or ())
        kind = (method.current_phase.name, method.first_task, replayed_rows, scheduled_groups)
        if kind not in self._loops or self._traced_attributes[kind].have_changed():
            self._traced_attributes[kind] = TracedAttributes(method)
            watching = method.image_encoder.watching_for_uncounted_passes(all_layers(method)[1:])
            with self._traced_attributes[kind].recording(), lock_of(method.backbone), watching:
                self._loops[kind] = self._trace(spec)
            check_variables(method)  # tracing builds whatever layer was not built yet
            refuse_head_beyond_the_step(method)
        return self._loops[kind].run(batches, steps=len(batches.labels), xla=self.xla and usual)

    def _trace(self, spec: Batch) -> StepLoop:
        method = self.method
        return StepLoop(
            self._step,
            stacked=spec,
            most_steps=self.steps_per_call,
            trace=functools.partial(
                method.image_encoder.traced, precision=method.backbone_precision
            ),
        )

    def _step(self, batch: Batch) -> dict[str, Tensor]:
        strategy = self.method.distribute_strategy
        logs = strategy.run(as_written(self.method.train_step), (batch,))
        return strategy.experimental_local_results(logs)[0]

    def _spec(self, example: Batch) -> Batch:
        """The number of steps is left open, and so is that of rows unless shapes are static."""
        of_rows = _any_steps if self.static_shapes else _any_steps_and_rows
        spec = map_tensors(of_rows, example)._replace(
            noise=map_tensors(_any_steps, example.noise),
            new_rates=map_tensors(_any_steps, example.new_rates),
        )
        if self.method.reads_replay_apart and example.read_slots.shape[1] == 0:
            return spec._replace(read_slots=_any_steps(example.read_slots))
        return spec


def _any_steps(tensor: Tensor) -> tf.TensorSpec:
    return tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype)


def _any_steps_and_rows(tensor: Tensor) -> tf.TensorSpec:
    return tf.TensorSpec([None, None, *tensor.shape[2:]], tensor.dtype)
