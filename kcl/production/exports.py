"""Exports that hold prediction alone, and load without kcl."""

import json
import math
from pathlib import Path

import tensorflow as tf

from kcl.methods.shared.building import portable_model
from kcl.production.novelty import UNKNOWN_ABOVE
from kcl.production.serving_files import decode
from kcl.production.state import LearnerState


def write_saved_model(state: LearnerState, folder: Path) -> None:
    format, names, ids = state.format, list(state.ids), list(state.ids.values())

    def classify(fitted: tf.Tensor) -> dict[str, tf.Tensor]:
        features = state.method.image_encoder.embed(tf.ensure_shape(fitted, [None, *format.shape]))
        logits = tf.gather(state.method.learned_logits(features), ids, axis=1)
        scores = tf.nn.softmax(logits * (state.sharpness or 1.0))
        novelty = tf.fill(tf.shape(scores)[:1], math.nan)  # a signature cannot hold None
        if state.novelty and state.novelty.ready:
            novelty = state.novelty(features)
        classes = tf.broadcast_to(names, tf.shape(scores))
        return {
            "label": tf.gather(names, tf.argmax(logits, axis=1)),
            "score": tf.reduce_max(scores, axis=1),
            "novelty": novelty,
            "unknown": novelty > UNKNOWN_ABOVE,
            # No class count in the signature, so that it stays the same as classes are added.
            "classes": tf.compat.v1.placeholder_with_default(classes, [None, None]),
            "scores": tf.compat.v1.placeholder_with_default(scores, [None, None]),
        }

    def from_pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return classify(format.fit(images))

    def from_files(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        fitted = tf.TensorSpec(format.shape, tf.uint8)
        return classify(
            tf.map_fn(
                lambda file: format.fit(decode(file)), image_bytes, fn_output_signature=fitted
            )
        )

    inputs = {
        "serving_default": (
            from_pixels,
            tf.TensorSpec([None, None, None, format.channels], tf.uint8, "images"),
        ),
        "serving_bytes": (from_files, tf.TensorSpec([None], tf.string, "image_bytes")),
    }
    signatures = {
        name: tf.function(function, autograph=False).get_concrete_function(spec)
        for name, (function, spec) in inputs.items()
    }
    module = tf.Module()
    module.weights = list(signatures["serving_default"].variables)  # only those that it reads
    try:
        tf.saved_model.save(module, str(folder), signatures)
    except tf.errors.OpError as error:  # TensorFlow's way of saying that the disk is full
        raise OSError(error.message) from error


def write_keras(state: LearnerState, folder: Path) -> None:
    """A model of stock layers from pixels to scores, and the names of its outputs."""
    portable_model(state.method, state.sharpness or 1.0).save(folder / "model.keras")
    (folder / "class_names.json").write_text(json.dumps(list(state.ids)))


WRITERS = {"saved_model": write_saved_model, "keras": write_keras}
