"""Letting go of what TensorFlow would keep for good."""

import contextlib
from collections.abc import Iterator

from tensorflow.python.eager import context


@contextlib.contextmanager
def leaving_no_kernels() -> Iterator[None]:
    """TensorFlow caches a kernel for each new variable, pipeline and function, and drops none.

    They are made again when they are needed. `clear_session` would reset the host's Keras too.
    """
    try:
        yield
    finally:
        context.context().clear_kernel_cache()
