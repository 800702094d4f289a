"""Python functions inside a pipeline, which must neither outlive it nor hold up the exit."""

import atexit
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_reading: set[int] = set()  # the threads that are within a read


@atexit.register
def _let_reads_end() -> None:
    """One that meets the end of the interpreter never returns, and TensorFlow waits for it.

    A pipeline that an uncaught error has left open stops reading once its buffers are full.
    """
    while _reading:
        while _reading:
            time.sleep(0.01)
        time.sleep(0.1)  # for the next read to begin


def read_in_python(read: Callable, arguments: list[tf.Tensor], dtypes: Any = tf.uint8) -> Any:
    """`Dataset.from_generator` would log a line, and change how the whole process frees memory."""

    def noted(*values: np.ndarray) -> Any:
        thread = threading.get_ident()
        _reading.add(thread)
        try:
            return read(*values)
        finally:
            _reading.discard(thread)

    return tf.numpy_function(noted, arguments, dtypes, stateful=False)


def owning_its_readers(build: Callable[..., tf.data.Dataset]) -> Callable[..., tf.data.Dataset]:
    """TensorFlow 2.20 ties a pipeline's Python functions, and so its images, to a global graph.

    The pipeline takes over all that `build` traces, so it must trace nothing else.
    """

    @functools.wraps(build)
    def built(*arguments: Any, **keywords: Any) -> tf.data.Dataset:
        graph = tf.compat.v1.get_default_graph()
        tied = graph._py_funcs_used_in_graph = getattr(graph, "_py_funcs_used_in_graph", [])
        others = len(tied)
        dataset = build(*arguments, **keywords)
        dataset.readers = tied[others:]
        tied[others:] = []
        return dataset

    return built
