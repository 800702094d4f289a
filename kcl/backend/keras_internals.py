"""What kcl needs of Keras that has no public name."""

import contextlib
import random
import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import keras
from keras.src.backend.common import global_state
from keras.src.random import seed_generator

_SEED_GENERATOR = "global_seed_generator"
_BOOKKEEPING = r"_self_.*|_(non_)?trainable_variables|_layers|_seed_generators"
# The plain attributes that a model gains as it is used.
SET_WHILE_FITTING = ("stop_training", "stop_evaluating", "stop_predicting", "_eval_epoch_iterator")


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The model itself and every layer in it, at any depth."""
    return model._flatten_layers()


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """Those that the layer holds directly."""
    return list(layer._layers)


def own_attributes(layer: keras.Layer) -> dict[str, Any]:
    """Its attributes, without the lists in which Keras and TensorFlow track them."""
    attributes = list(vars(layer).items())
    return {name: value for name, value in attributes if not re.fullmatch(_BOOKKEEPING, name)}


def activity_losses(model: keras.Layer) -> list[Any]:
    """The losses that its layers added in their latest pass, without those of weights."""
    return [loss for layer in all_layers(model) for loss in layer._losses]


def clear_activity_losses(model: keras.Layer) -> None:
    model._clear_losses()


def operations_before(layer: keras.Layer) -> set[keras.Operation]:
    """Those whose output is the layer's first input, in any Functional model."""
    return {node.input_tensors[0]._keras_history.operation for node in layer._inbound_nodes}


def operations_after(layer: keras.Layer) -> set[keras.Operation]:
    """Those that read the layer's output, in any Functional model."""
    return {node.operation for node in layer._outbound_nodes}


def before_pooling(model: keras.Model) -> keras.KerasTensor | None:
    """The feature maps or tokens from which a Functional model pools its output, if it does."""
    tensor = model.output
    while len(tensor.shape) == 2:
        operation, node_index, _ = tensor._keras_history
        if not re.fullmatch("Global.*Pooling.*|GetItem|Cast", type(operation).__name__):
            return None
        [tensor] = operation._inbound_nodes[node_index].input_tensors
    return tensor


def input_and_output(
    layer: keras.Layer, model: keras.Model
) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """The layer's tensors in this model. A layer that was called several times has others too."""
    graph = getattr(model, "_functional", model)  # a Sequential model holds a Functional one
    nodes = [node for depth in graph._nodes_by_depth.values() for node in depth]
    node = next(node for node in nodes if node.operation is layer)
    return node.input_tensors[0], node.outputs[0]


class _DefaultSeeds:
    """Takes the place of the module `random` where Keras draws a seed that it was not given."""

    source: ContextVar[Any] = ContextVar("source", default=random)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source.get(), name)


@contextlib.contextmanager
def keras_seeded(seed: int) -> Iterator[None]:
    """Derives Keras's default seeds from this one, in this thread alone."""
    seed_generator.python_random = _DefaultSeeds()
    source = _DefaultSeeds.source.set(random.Random(seed))
    before = global_state.get_global_attribute(_SEED_GENERATOR)
    global_state.set_global_attribute(_SEED_GENERATOR, None)
    try:
        yield
    finally:
        global_state.set_global_attribute(_SEED_GENERATOR, before)
        _DefaultSeeds.source.reset(source)
