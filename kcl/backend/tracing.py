"""Tracing a backbone on its fast paths: fused BatchNorm, CPU convolutions and mixed precision.

Its layers are patched while a function is traced, and are stock layers at all other times. A lock
keeps other threads from tracing or saving the backbone meanwhile.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from kcl.backend import convolutions
from kcl.backend.fused_batch_norm import batch_norm
from kcl.backend.graph import Tensor
from kcl.backend.keras_internals import all_layers
from kcl.backend.machine import accelerators
from kcl.backend.tensorflow_internals import is_deterministic

_locks: weakref.WeakKeyDictionary[keras.Model, Any] = weakref.WeakKeyDictionary()


def lock_of(backbone: keras.Model) -> contextlib.AbstractContextManager:
    """Hold it to see the backbone's layers unpatched by any other thread."""
    return _locks.setdefault(backbone, threading.RLock())


class traced_once(functools.cached_property):
    """A cached property of something with a `backbone`. Python 3.12's own takes no lock."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        with lock_of(instance.backbone):
            name = str(self.attrname)
            if name not in vars(instance):
                vars(instance)[name] = self.func(instance)
            return vars(instance)[name]


@contextlib.contextmanager
def fast_paths(
    backbone: keras.Model, *, precision: str = "float32", replicas: int = 1
) -> Iterator[None]:
    """Functions traced in here compute the backbone in this precision. Its weights stay float32."""
    with lock_of(backbone), contextlib.ExitStack() as patches:
        for layer in all_layers(backbone):
            if precision != "float32":
                patches.enter_context(_patched(layer, "dtype_policy", precision))
            if type(layer) is keras.layers.BatchNormalization:
                call = _batch_norm_call(layer, backbone, replicas)
                patches.enter_context(_patched(layer, "call", call))
                patches.enter_context(_patched(layer, "synchronized", replicas > 1))
            if convolutions.is_plain_convolution(layer) and not accelerators():
                convolve = functools.partial(convolutions.convolve, layer)
                patches.enter_context(_patched(layer, "convolution_op", convolve))
            if convolutions.is_own_pointwise_convolution(layer) and not accelerators():
                unstrided = functools.partial(_without_stride, layer)
                patches.enter_context(_patched(layer, "convolution_op", unstrided))
            if convolutions.is_pointwise_in_one_dimension(layer) and not accelerators():
                call = functools.partial(convolutions.call_pointwise, layer)
                patches.enter_context(_patched(layer, "call", call))
        yield


def _without_stride(layer: keras.Layer, inputs: Tensor, kernel: Tensor) -> Tensor:
    """A subclass's own 1x1 `convolution_op`, on the pixels that its stride would take."""
    taken = inputs[:, *(slice(None, None, stride) for stride in layer.strides)]
    with _patched(layer, "strides", (1,) * len(layer.strides)):
        return type(layer).convolution_op(layer, taken, kernel)


def _batch_norm_call(layer: keras.Layer, backbone: keras.Model, replicas: int) -> Callable:
    # In inference oneDNN merges the kernel with the next activation, and fails on some, such as
    # tanh. Only of our own ResNet do we know them all. Its gradient has no repeatable GPU kernel.
    return functools.partial(
        batch_norm,
        layer,
        fused_in_training=replicas == 1,
        fused_in_inference=backbone.name == "resnet18" and not is_deterministic(),
    )


@contextlib.contextmanager
def recording_inputs(layers: Iterable[keras.Layer]) -> Iterator[list[tuple[keras.Layer, Tensor]]]:
    """Within a traced step: yields a list that each pass fills with the layers and their inputs."""
    recorded: list[tuple[keras.Layer, Tensor]] = []

    def record(layer: keras.Layer, call: Callable, inputs: Tensor, **keywords: Any) -> Tensor:
        recorded.append((layer, inputs))
        return call(inputs, **keywords)

    with contextlib.ExitStack() as patches:
        for layer in layers:
            call = functools.partial(record, layer, layer.call)
            patches.enter_context(_patched(layer, "call", call))
        yield recorded


def before_each_call(
    layer: keras.Layer, action: Callable[..., None]
) -> contextlib.AbstractContextManager:
    call = layer.call

    @functools.wraps(call)
    def watched(*arguments: Any, **keywords: Any) -> Any:
        action(*arguments)
        return call(*arguments, **keywords)

    return _patched(layer, "call", watched)


@contextlib.contextmanager
def _patched(layer: keras.Layer, name: str, value: Any) -> Iterator[None]:
    before = getattr(layer, name)
    from_its_class = callable(before) and name not in vars(layer)
    setattr(layer, name, value)
    try:
        yield
    finally:
        if from_its_class:
            delattr(layer, name)
        else:
            setattr(layer, name, before)


@contextlib.contextmanager
def in_float32() -> Iterator[None]:
    """Layers that are made in here ignore the host program's precision policy."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
