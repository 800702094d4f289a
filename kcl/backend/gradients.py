"""Taking gradients."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from kcl.backend.graph import Tensor


class Tape(tf.GradientTape):
    """A tape that can tell which of the tensors made under it a gradient has passed through."""

    _open: contextvars.ContextVar = contextvars.ContextVar("tape", default=None)

    def __enter__(self) -> "Tape":
        self._watchers: list[tuple[Tensor, Callable[[], Any]]] = []
        self._graph = tf.compat.v1.get_default_graph()
        self._token = self._open.set(self)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._open.reset(self._token)
        super().__exit__(*exception)

    @classmethod
    def if_differentiated(cls, tensor: Tensor, action: Callable[[], Any]) -> None:
        """tf.custom_gradient could do this too, but keeps every graph that uses it for good."""
        tape = cls._open.get()
        if tape is None:
            return
        if tape._graph is tf.compat.v1.get_default_graph():
            tape._watchers.append((tensor, action))
        else:  # within a loop or a branch, where the tape cannot look
            action()

    def gradient(self, target: Tensor, sources: Any) -> Any:
        watched = [tensor for tensor, _ in self._watchers]
        gradients, reached = super().gradient(target, (sources, watched))
        for (_, action), passed in zip(self._watchers, reached, strict=True):
            if passed is not None:
                action()
        return gradients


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
