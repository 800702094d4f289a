"""Taking over a Keras classifier that is in service."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from kcl.backend.keras_internals import input_and_output
from kcl.encoders.spec import EncoderSpec
from kcl.errors import InputError, first_few
from kcl.learner.catalogue.identity import identified, taken_by_id
from kcl.learner.reading import Reading
from kcl.learner.snapshot import Snapshot, Untaught
from kcl.learner.updates import Update
from kcl.options.learner import UpdateOptions
from kcl.pipelines.datasets.names import ClassNames, names_by_label, refuse_look_alikes
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.streams.reading import arrays_in_order

_SIGMOIDS = (keras.activations.sigmoid, keras.activations.hard_sigmoid)


def adopted(
    untaught: Untaught,
    model: keras.Model,
    names: list[str],
    examples: Any,
    eval_data: Any,
    update_options: UpdateOptions,
) -> Snapshot:
    """Teaches a learner on the model's features, and notes its agreement in its history."""
    reading = Reading.of(untaught, update_options.pixel_range, names)
    data = _in_order_of(names, reading.for_update().labelled(examples))
    judged = data if eval_data is None else reading.like(data).labelled(eval_data)
    start = untaught.build(data.train)
    snapshot, _ = Update(start, examples, data, None, untaught.options, update_options).apply()
    images = data.test or data.train
    if eval_data is not None:
        images = judged.for_scoring()
    held_out = snapshot.catalogue.rows.digests[snapshot.catalogue.rows.held_out]
    if eval_data is None and update_options.validation_fraction and len(held_out):
        images = taken_by_id(identified(images, snapshot.catalogue.rows), held_out)
    agreement = _agreement(replace(untaught.spec, network=model), snapshot, images)
    return replace(
        snapshot, history=[snapshot.history[0] | {"action": "adopt", "agreement": agreement}]
    )


def without_classifier(model: keras.Model, classes: int, feature_layer: str | None) -> keras.Model:
    """Cuts the model after `feature_layer`, or else at the input of its last Dense layer."""
    if not getattr(model, "inputs", None):
        raise InputError(
            "adopt needs a built Functional or Sequential model. "
            "For another kind, pass its feature extractor to Learner.create."
        )
    outputs = model.outputs[0].shape[-1]
    if max(outputs, 2) != classes:  # one sigmoid output stands for two classes
        raise InputError(f"The model has {outputs} outputs, but there are {classes} class names.")

    def wanted(layer: keras.Layer) -> bool:
        dense = isinstance(layer, keras.layers.Dense)
        return layer.name == feature_layer if feature_layer else dense

    if _last_with(wanted, model) is None:
        names = first_few([layer.name for layer in model.layers[::-1]])
        raise InputError(f"Set feature_layer to the layer that gives features: {names}.")
    return _cut(model, wanted, including=bool(feature_layer))


def _last_with(wanted: Callable[[keras.Layer], bool], model: keras.Layer) -> keras.Layer | None:
    """Finds the last layer that is wanted, or that is a model with such a layer in it."""
    layers = (
        model.layers if isinstance(model, keras.Model) and getattr(model, "inputs", None) else []
    )
    return next((each for each in layers[::-1] if wanted(each) or _last_with(wanted, each)), None)


def _cut(model: keras.Model, wanted: Callable[[keras.Layer], bool], including: bool) -> keras.Model:
    layer = _last_with(wanted, model)
    its_input, its_output = input_and_output(layer, model)
    features = its_output if including and wanted(layer) else its_input
    if not wanted(layer):
        features = _cut(layer, wanted, including)(features)
    if features is model.inputs[0]:
        features = keras.layers.Identity()(features)
    return keras.Model(model.inputs[0], features, name=model.name)


def checked_names(class_names: ClassNames) -> list[str]:
    by_label = names_by_label(class_names)
    names = [by_label[label] for label in sorted(by_label)]
    refuse_look_alikes(names)
    if len(set(names)) < len(names):
        raise InputError("class_names holds a name twice. Give one name for each output.")
    return names


def _in_order_of(names: list[str], examples: Data) -> Data:
    """Numbers the examples as the model numbers its outputs."""
    present = {examples.class_names[label] for label in np.unique(examples.train.labels)}
    for wrong, problem in (
        ({*names} - present, "There are no examples of {}. Every class needs some."),
        ({*examples.class_names} - {*names}, "The examples include {}, which class_names lacks."),
    ):
        if wrong:
            raise InputError(problem.format(first_few(sorted(map(repr, wrong)))))
    return examples.in_order_of(names)


def _agreement(original: EncoderSpec, snapshot: Snapshot, source: Source) -> float:
    """Measures on what percentage of images the learner gives the original's label."""
    model = original.build(source, seed=0).backbone
    theirs = []
    ours = []
    for images, _ in arrays_in_order(source):
        theirs.append(np.asarray(model(keras.ops.cast(images, "float32"), training=False)))
        ours.append(snapshot.model.logits(snapshot.model.method.embed_now(images)).argmax(axis=1))
    outputs = np.concatenate(theirs)
    labels = outputs.argmax(axis=1)
    if outputs.shape[1] == 1:
        labels = outputs[:, 0] > (0.5 if _gives_probability(original.network) else 0.0)
    return 100 * float(np.mean(labels == np.concatenate(ours)))


def _gives_probability(model: keras.Model) -> bool:
    """Whether a sigmoid comes after its last layer with weights. Otherwise it gives a logit."""
    for operation in reversed(list(_operations(model))):
        activation = getattr(operation, "activation", None)
        # keras.ops.sigmoid leaves an operation of that name.
        if activation in _SIGMOIDS or type(operation).__name__ in ("Sigmoid", "HardSigmoid"):
            return True
        if getattr(operation, "trainable_weights", None) or hasattr(operation, "kernel"):
            return False
    return False


def _operations(model: keras.Model) -> Iterator[Any]:
    for operation in getattr(model, "operations", None) or model.layers:
        if isinstance(operation, keras.Model):
            yield from _operations(operation)
        else:
            yield operation
