"""What kcl needs of TensorFlow that has no public name."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, record
from tensorflow.python.framework import config
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

# Steps of a data set that cannot change what a label means.
_KEEP_LABELS = re.compile("Prefetch|Cache|Shuffle|Take|Skip|Shard|Repeat|[Bb]atch|Filter|Options")
# The kinds of step that end even if their input does not.
_BOUNDED_STEPS = ("_TakeDataset", "_TakeWhileDataset", "_ZipDataset")


def is_deterministic() -> bool:
    """Whether TensorFlow has been asked for repeatable kernels."""
    return bool(config.is_op_determinism_enabled())


def with_backward_action(tensor: Any, action: Callable[[], Any]) -> Any:
    """tf.custom_gradient could do this too, but keeps every graph that uses it for good."""

    def backward(gradient: Any) -> list[Any]:
        action()
        return [gradient]

    with record.stop_recording():
        same = tf.identity(tensor)
    record.record_operation("BackwardAction", [same], [tensor], backward)
    return same


def with_constant_weights(concrete_function: Any) -> Any:
    """The traced function with its variables' values written into its graph."""
    return convert_variables_to_constants_v2(concrete_function)


@contextlib.contextmanager
def leaving_no_kernels() -> Iterator[None]:
    """TensorFlow caches a kernel for each new variable, pipeline and function, and drops none.

    They are made again when they are needed. `clear_session` would reset the host's Keras too.
    """
    try:
        yield
    finally:
        context.context().clear_kernel_cache()


def inputs_of(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """The data sets from which its last step reads."""
    return list(dataset._inputs())


def keeps_labels(dataset: tf.data.Dataset) -> bool:
    """Whether its last step is of a kind that cannot change a label."""
    return bool(_KEEP_LABELS.search(type(dataset).__name__))


def repeats_forever(dataset: tf.data.Dataset) -> bool:
    """Steps such as `filter` and `unbatch` hide an endless input from `cardinality`."""
    if dataset.cardinality() != tf.data.UNKNOWN_CARDINALITY:
        return bool(dataset.cardinality() == tf.data.INFINITE_CARDINALITY)
    if type(dataset).__name__ in _BOUNDED_STEPS:
        return False
    return any(repeats_forever(source) for source in inputs_of(dataset))
