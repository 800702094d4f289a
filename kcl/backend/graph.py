"""What a traced step needs of TensorFlow that `keras.ops` does not offer."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

Tensor = Any
Spec = tf.TensorSpec  # the shape and type of a traced function's argument
UntrackedVariable = tf.Variable  # Keras tracks only its own kind


# Our graph code has no Python control flow on tensors, and AutoGraph is slow to find that out.
as_written = tf.autograph.experimental.do_not_convert


def traced(function: Callable, *specs: Any) -> Any:
    """The function as a graph, for arguments of these shapes and types."""
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def is_eager_tensor(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and not tf.is_symbolic_tensor(value)


def under_a_strategy() -> bool:
    return bool(tf.distribute.has_strategy())


def map_tensors(function: Callable, structure: Any) -> Any:
    """`tf.nest.map_structure`, which leaves the fields that are None alone."""
    return tf.nest.map_structure(lambda leaf: None if leaf is None else function(leaf), structure)


def map_in_order(function: Callable[[Tensor], Tensor], values: Tensor, shape: Sequence) -> Tensor:
    """Stacked results of one shape. Each call sees the variables as the one before left them."""
    return tf.map_fn(function, values, parallel_iterations=1, fn_output_signature=Spec(shape))


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """`tf.gather`, for which a GPU has no kernel of bytes. float16 holds each byte exactly."""
    if values.dtype != tf.uint8:
        return tf.gather(values, rows)
    return tf.cast(tf.gather(tf.cast(values, tf.float16), rows), tf.uint8)


def distinct(values: Tensor) -> Tensor:
    return tf.sort(tf.unique(values).y)


def assign_rows(variable: keras.Variable, rows: Tensor, values: Tensor) -> None:
    """In place, at a cost that does not depend on the variable's size."""
    variable.value.scatter_update(tf.IndexedSlices(values, rows))


def in_numpy(function: Callable, *arguments: Any) -> Tensor:
    """A float32 result. XLA cannot compile a step that calls this."""
    return tf.numpy_function(function, arguments, tf.float32, stateful=False)


def either(condition: Tensor, if_true: Callable[[], dict], if_false: Callable[[], dict]) -> dict:
    """A branch between two steps. A named scalar that only the first gives is zero otherwise."""
    names: list[str] = []

    def first() -> dict:
        values = if_true()
        names.extend(values)
        return values

    def second() -> dict:
        values = if_false()
        return {name: values.get(name, 0.0) for name in names}

    return tf.cond(condition, first, second)


def value_now(variable: Any) -> Any:
    """Reads a variable as an array, also while a graph is being traced."""
    with tf.init_scope():
        return variable.numpy()
