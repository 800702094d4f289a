"""A traced step in a loop over stacked batches, so that one call takes many steps."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from kcl.backend.graph import Tensor, map_tensors
from kcl.errors import InputError, first_line


class StepLoop:
    """One trace of a step, which takes a batch and returns named scalars.

    Args:
        step: The step.
        stacked: The specs of batches that are stacked along a first axis.
        most_steps: The most batches that a call gets.
        trace: Makes a graph of a function, for a spec of its argument.
    """

    def __init__(
        self,
        step: Callable[[Any], dict[str, Tensor]],
        *,
        stacked: Any,
        most_steps: int,
        trace: Callable[[Callable, Any], Callable],
    ) -> None:
        self._stacked = stacked
        self._most_steps = most_steps
        self._names: list[str] = []
        self._loops: dict[bool, Callable] = {}  # by whether XLA compiles it

        def step_with_stacked_logs(batch: Any) -> Tensor:
            logs = step(batch)
            self._names = list(logs)
            return tf.stack(list(logs.values()))

        single = map_tensors(lambda spec: tf.TensorSpec(spec.shape[1:], spec.dtype), stacked)
        self._step = trace(step_with_stacked_logs, single)

    def run(self, batches: Any, *, steps: int, xla: bool) -> dict[str, np.ndarray]:
        """Takes a step on each of the stacked batches, and returns each log's values by step."""
        if xla and steps < self._most_steps:  # XLA would compile anew for each number of steps
            batches = map_tensors(self._padded, batches)
        with _explaining_xla() if xla else contextlib.nullcontext():
            values = self._loop(xla)(batches, tf.constant(steps)).numpy()
        return dict(zip(self._names, values[:steps].T, strict=True))

    def _padded(self, tensor: Tensor) -> Tensor:
        missing = self._most_steps - len(tensor)
        return tf.concat([tensor, tf.zeros([missing, *tensor.shape[1:]], tensor.dtype)], axis=0)

    def _loop(self, xla: bool) -> Callable:
        if xla not in self._loops:
            function = tf.function(self._many_steps, autograph=False, jit_compile=xla)
            steps = tf.TensorSpec([], tf.int32)
            self._loops[xla] = function.get_concrete_function(self._stacked, steps)
        return self._loops[xla]

    def _many_steps(self, batches: Any, steps: Tensor) -> Tensor:
        def body(index: Tensor, logs: Tensor) -> tuple[Tensor, Tensor]:
            batch = map_tensors(lambda tensor: tensor[index], batches)
            return index + 1, tf.tensor_scatter_nd_update(logs, [[index]], [self._step(batch)])

        logs = tf.zeros([self._most_steps, len(self._names)])
        _, logs = tf.while_loop(
            lambda index, _: index < steps, body, (0, logs), parallel_iterations=1
        )
        return logs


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
