"""Building a method's own layers, and rebuilding its prediction for export."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from kcl.backend.graph import Spec
from kcl.backend.keras_internals import all_layers, keras_seeded
from kcl.backend.tracing import in_float32
from kcl.errors import InputError, first_line
from kcl.nn.averaging import WeightAverage
from kcl.pipelines.randomness import Noise, generator
from kcl.pipelines.streams.batch import Batch


def _derived_seed(seed: int, task: int, purpose: str) -> int:
    return int(generator(seed, f"{purpose} {task}" if task else purpose).integers(2**31))


def seeded(seed: int, task: int, purpose: str = "own layers") -> contextlib.AbstractContextManager:
    """Seeds the Keras layers that are made within it, and leaves the host's generators alone."""
    return keras_seeded(_derived_seed(seed, task, purpose))


@contextlib.contextmanager
def seeding_global_generators(seed: int, task: int = 0) -> Iterator[None]:
    """Seeds `random` and `np.random` while a run builds its method, and then restores them."""
    of_python = random.getstate()
    of_numpy = np.random.get_state()
    derived = _derived_seed(seed, task, "own layers")
    random.seed(derived)
    np.random.seed(derived)
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def build_lazy_layers(method: Any) -> None:
    """Trace the loss of a first and a later task, so that optimizers find every layer built."""
    if all(layer.built for layer in all_layers(method) if layer is not method):
        return
    images = method.image_encoder.images_spec
    rows = Spec([None], "int32")
    batch = Batch(
        images=images,
        labels=rows,
        noise={name: Spec(Noise(*noise).shape) for name, noise in method.noise().items()},
        originals=images,
        write_slots=rows,
        read_slots=rows,
    )
    tasks = [method.grown_for_task] if method.overrides("grow") else [1, 0]
    for task in tasks:
        method.tasks_begun = task + 1
        method.image_encoder.traced(
            lambda batch: method.loss_terms(method.memory_values.begin_step(batch)), batch
        )
    method.tasks_begun = 0


def weight_average(method: Any) -> WeightAverage:
    """The moving average that the method's options ask for."""
    options = method.options
    averaged = list(method.trainable_variables)
    if options.averages_batch_norm and not method.image_encoder.frozen:
        statistics = method.backbone.non_trainable_weights
        averaged += [weight for weight in statistics if weight.dtype == "float32"]
    return WeightAverage(averaged, rate=options.averaging_rate, share=options.average_share)


@in_float32()
def portable_model(method: Any, sharpness: float = 1.0) -> keras.Model:
    """From pixels to the learned classes' scores, by the method's own `class_logits`."""
    features = keras.Input((method.feature_width,))
    try:
        logits = ops.take(method.class_logits(features), np.flatnonzero(method.learned), axis=1)
        head = keras.Model(features, logits * sharpness, name="head")
        head.from_config(keras.saving.serialize_keras_object(head)["config"])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The method's class_logits cannot become stock Keras layers ({first_line(error)}). "
            "Write it with those and keras.ops, or export a SavedModel."
        ) from error
    pixels = keras.Input(method.image_encoder.format.shape, name="pixels")
    scores = keras.layers.Softmax()(head(method.backbone(pixels, training=False)))
    return keras.Model(pixels, scores)
