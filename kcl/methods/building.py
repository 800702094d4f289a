"""Building a method's own layers, and rebuilding its prediction for export."""

import contextlib
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from kcl.backend.graph import Spec, traced
from kcl.backend.keras_internals import all_layers, keras_seeded
from kcl.backend.tracing import before_each_call, in_float32
from kcl.encoders.encoder import Encoder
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


def wrapped(encoder: Encoder, method_class: Any, options: Any, seed: int) -> Encoder:
    """Returns the encoder on the backbone that a method makes of this one's."""
    if not wraps_backbone(method_class):
        return encoder
    with seeded(seed, task=0, purpose="wrapping"), in_float32():
        backbone = method_class.wrap_backbone(encoder.backbone, options)
    check_backbone(backbone, like=encoder.backbone, hook=f"{method_class.__name__}.wrap_backbone")
    if not backbone.trainable_weights:
        backbone.trainable = False
    wrapper = Encoder(backbone, encoder.format)
    wrapper.passes_per_image = _most_calls(encoder.backbone, within=wrapper)
    return wrapper


def wraps_backbone(method_class: Any) -> bool:
    return sum("wrap_backbone" in vars(ancestor) for ancestor in method_class.__mro__) > 1


def _most_calls(original: keras.Model, within: Encoder) -> int:
    """Counts how often one pass through the wrapper runs the original's layers."""
    calls = list[keras.Layer]()
    with contextlib.ExitStack() as watching:
        for layer in filter(lambda layer: layer.weights, all_layers(original)):
            watching.enter_context(before_each_call(layer, lambda *_, own=layer: calls.append(own)))
        traced(within.embed, within.images_spec)
    return max(Counter(calls).values(), default=1)


def check_backbone(backbone: keras.Model, like: keras.Model, hook: str) -> None:
    takes_pixels = getattr(backbone, "input_shape", None) == like.input_shape
    if not (takes_pixels and len(backbone.outputs) == 1 and len(backbone.output_shape) == 2):
        raise InputError(
            f"{hook} must return a keras.Model from inputs of {like.input_shape} to one vector "
            "an image."
        )


def changing_weights(method: Any, with_statistics: bool) -> list[keras.Variable]:
    """Lists the trainable variables, and maybe the statistics of the backbone's BatchNorm."""
    weights = list(method.trainable_variables)
    if with_statistics and not method.image_encoder.frozen:
        statistics = method.backbone.non_trainable_weights
        weights += [weight for weight in statistics if weight.dtype == "float32"]
    return weights


def weight_average(method: Any) -> WeightAverage:
    """The moving average that the method's options ask for."""
    options = method.options
    averaged = changing_weights(method, with_statistics=options.averages_batch_norm)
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
