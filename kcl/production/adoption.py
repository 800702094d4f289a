"""Taking over a Keras classifier that is in service."""

from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np

from kcl.encoders.spec import EncoderSpec
from kcl.pipelines.errors import InputError, first_few
from kcl.pipelines.names import normalize, refuse_look_alikes
from kcl.pipelines.reading import read_in_order
from kcl.pipelines.sources import Data, Source
from kcl.production.state import LearnerState


def without_classifier(model: keras.Model, classes: int, feature_layer: str | None) -> keras.Model:
    """The model up to `feature_layer`, or else up to the input of its last Dense layer."""
    if not getattr(model, "inputs", None):
        raise InputError(
            "adopt needs a built Functional or Sequential model. "
            "For another kind, pass its feature extractor to Learner.create."
        )
    outputs = model.outputs[0].shape[-1]
    if max(outputs, 2) != classes:  # one sigmoid output stands for two classes
        raise InputError(f"The model has {outputs} outputs, but there are {classes} class names.")
    names = [layer.name for layer in model.layers]
    dense = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)]
    if feature_layer not in names and (feature_layer or not dense):
        raise InputError(
            f"Set feature_layer to the layer that gives features: {first_few(names[::-1])}."
        )
    # A layer that was called several times has several outputs. Take the one in this graph.
    wanted = model.get_layer(feature_layer) if feature_layer else dense[-1]
    graph = getattr(model, "_functional", model)
    nodes = (node for depth in graph._nodes_by_depth.values() for node in depth)
    node = next(node for node in nodes if node.operation is wanted)
    return keras.Model(model.inputs[0], (node.outputs if feature_layer else node.input_tensors)[0])


def checked_names(class_names: Sequence[str]) -> list[str]:
    names = [normalize(str(name)) for name in class_names]
    refuse_look_alikes(names)
    if len(set(names)) < len(names):
        raise InputError("class_names holds a name twice. Give one name for each output.")
    return names


def in_order_of(names: list[str], examples: Data) -> Data:
    """The examples, numbered as the model numbers its outputs."""
    present = {examples.class_names[label] for label in np.unique(examples.train.labels)}
    for wrong, problem in (
        ({*names} - present, "There are no examples of {}. Every class needs some."),
        ({*examples.class_names} - {*names}, "The examples include {}, which class_names lacks."),
    ):
        if wrong:
            raise InputError(problem.format(first_few(sorted(map(repr, wrong)))))
    order = np.array([names.index(name) for name in examples.class_names])
    return replace(
        examples,
        class_names=tuple(names),
        train=examples.train.relabel(order),
        test=examples.test and examples.test.relabel(order),
    )


def agreement(original: EncoderSpec, state: LearnerState, source: Source) -> float:
    """The percentage of images on which the learner and the original give one label."""
    model, method, same = original.build(source, seed=0).backbone, state.method, 0
    for images, _ in read_in_order(source):
        theirs = np.asarray(model(keras.ops.cast(images, "float32"), training=False))
        if theirs.shape[1] == 1:
            squashed = _ends_in_sigmoid(original.network)
            theirs = np.hstack([np.full_like(theirs, 0.5 if squashed else 0.0), theirs])
        ours = method.logits_now(method.embed_now(images))
        same += int((theirs.argmax(axis=1) == ours.argmax(axis=1)).sum())
    return 100 * same / len(source)


def _ends_in_sigmoid(model: keras.Model) -> bool:
    return getattr(model.layers[-1], "activation", None) is keras.activations.sigmoid
