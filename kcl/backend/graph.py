"""What a traced step needs of TensorFlow that `keras.ops` does not offer."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

Tensor = Any
Spec = tf.TensorSpec  # the shape and type of a traced function's argument
UntrackedVariable = tf.Variable  # Keras tracks only its own kind


class Tape(tf.GradientTape):
    """A tape that can tell which of the tensors made under it a gradient has passed through."""

    _open: contextvars.ContextVar = contextvars.ContextVar("tape", default=None)

    def __enter__(self) -> "Tape":
        self._watchers: list[tuple[Tensor, Callable[[], Any]]] = []
        self._graph, self._token = tf.compat.v1.get_default_graph(), self._open.set(self)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._open.reset(self._token)
        super().__exit__(*exception)

    @classmethod
    def if_differentiated(cls, tensor: Tensor, action: Callable[[], Any]) -> None:
        """tf.custom_gradient could do this too, but keeps every graph that uses it for good."""
        if (tape := cls._open.get()) and tape._graph is tf.compat.v1.get_default_graph():
            tape._watchers.append((tensor, action))
        elif tape:  # within a loop or a branch, where the tape cannot look
            action()

    def gradient(self, target: Tensor, sources: Any) -> Any:
        watched = [tensor for tensor, _ in self._watchers]
        gradients, reached = super().gradient(target, (sources, watched))
        for (_, action), passed in zip(self._watchers, reached, strict=True):
            if passed is not None:
                action()
        return gradients


def gradient(loss: Callable[[], Tensor], sources: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A loss, and its gradient for each tensor or variable; zero for those that it ignores."""
    sources = [each.value if isinstance(each, keras.Variable) else each for each in sources]
    with Tape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        value = loss()
    pairs = zip(tape.gradient(value, sources), sources, strict=True)
    return value, [tf.zeros_like(of) if g is None else tf.convert_to_tensor(g) for g, of in pairs]


def map_in_order(function: Callable[[Tensor], Tensor], values: Tensor, shape: Sequence) -> Tensor:
    """Stacked results of one shape. Each call sees the variables as the one before left them."""
    return tf.map_fn(function, values, parallel_iterations=1, fn_output_signature=Spec(shape))


def distinct(values: Tensor) -> Tensor:
    return tf.sort(tf.unique(values).y)


def assign_rows(variable: keras.Variable, rows: Tensor, values: Tensor) -> None:
    """In place, at a cost that does not depend on the variable's size."""
    variable.value.scatter_update(tf.IndexedSlices(values, rows))


def in_numpy(function: Callable, *arguments: Any) -> Tensor:
    """A float32 result. XLA cannot compile a step that calls this."""
    return tf.numpy_function(function, arguments, tf.float32, stateful=False)


def either(condition: Tensor, fuller: Callable[[], dict], other: Callable[[], dict]) -> dict:
    """A branch between two steps. Named scalars that the other lacks are zero."""
    names: list[str] = []

    def first() -> dict:
        names.extend(values := fuller())
        return values

    def second() -> dict:
        values = other()
        return {name: values.get(name, 0.0) for name in names}

    return tf.cond(condition, first, second)
