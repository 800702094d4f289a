"""Taking gradients."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from kcl.backend.graph import Tensor
from kcl.backend.tensorflow_internals import with_backward_action


class Tape(tf.GradientTape):
    """A tape that notes the graph in which it was opened."""

    _open: contextvars.ContextVar = contextvars.ContextVar("tape", default=None)

    def __enter__(self) -> "Tape":
        self._token = self._open.set(tf.compat.v1.get_default_graph())
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._open.reset(self._token)
        super().__exit__(*exception)


def noting_backward_passes(tensor: Tensor, action: Callable[[], Any]) -> Tensor:
    """The tensor, with an action for each gradient that any tape takes through it."""
    if Tape._open.get() in (None, tf.compat.v1.get_default_graph()):
        return with_backward_action(tensor, action)
    action()  # within a loop or a branch, where the tape cannot look
    return tensor


def value_and_gradient(
    loss: Callable[[], Tensor], sources: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """A loss, and its gradient for each tensor or variable; zero for those that it ignores."""
    sources = [each.value if isinstance(each, keras.Variable) else each for each in sources]
    with Tape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        value = loss()
    return value, [
        tf.zeros_like(source) if gradient is None else tf.convert_to_tensor(gradient)
        for gradient, source in zip(tape.gradient(value, sources), sources, strict=True)
    ]
