"""What a traced step needs of TensorFlow that `keras.ops` does not offer."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

Tensor = Any
Spec = tf.TensorSpec  # the shape and type of a traced function's argument
UntrackedVariable = tf.Variable  # Keras tracks only its own kind


def gradient(loss: Callable[[], Tensor], sources: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A loss, and its gradient for each tensor or variable; zero for those that it ignores."""
    sources = [each.value if isinstance(each, keras.Variable) else each for each in sources]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        value = loss()
    gradients = tape.gradient(value, sources, unconnected_gradients="zero")
    return value, [*map(tf.convert_to_tensor, gradients)]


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
