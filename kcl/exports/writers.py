"""Each format's writer, and a reader on the format's own runtime. None of them needs kcl."""

import contextlib
import functools
import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kcl.backend.tensorflow_internals import with_constant_weights
from kcl.backend.tracing import in_float32
from kcl.encoders.files import load_model
from kcl.errors import InputError, first_line
from kcl.exports.exportable import Exportable
from kcl.exports.serving_files import decode, in_range
from kcl.methods.building import portable_model
from kcl.pipelines.images.pixels import suits_eight_bits

# From uint8 images to `scores`, and maybe `novelty`.
Served = Callable[[np.ndarray], dict[str, Any]]


def _predicted(state: Exportable, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The known classes' logits and scores, and the novelty."""
    features = state.method.image_encoder.embed(pixels)
    logits = tf.gather(state.method.learned_logits(features), list(state.ids.values()), axis=1)
    novelty = tf.fill(tf.shape(logits)[:1], math.nan)  # a signature cannot hold None
    if state.novelty and state.novelty.ready:
        novelty = state.novelty.shares_in_graph(features)
    return logits, tf.nn.softmax(logits * state.sharpness), novelty


def write_saved_model(state: Exportable, folder: Path) -> None:
    format = state.format
    names = list(state.ids)

    def classify(fitted: tf.Tensor) -> dict[str, tf.Tensor]:
        logits, scores, novelty = _predicted(state, tf.ensure_shape(fitted, [None, *format.shape]))
        score = tf.reduce_max(scores, axis=1)
        classes = tf.broadcast_to(names, tf.shape(scores))
        return {
            "label": tf.gather(names, tf.argmax(logits, axis=1)),
            "score": score,
            "confident": score >= (state.confident_from or math.inf),
            "novelty": novelty,
            "unknown": novelty > state.unknown_above,
            # No class count in the signature, so that it stays the same as classes are added.
            "classes": tf.compat.v1.placeholder_with_default(classes, [None, None]),
            "scores": tf.compat.v1.placeholder_with_default(scores, [None, None]),
        }

    def from_pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return classify(format.fit(in_range(images, state.pixel_range)))

    def from_files(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        fitted = tf.TensorSpec(format.shape, tf.uint8)
        return classify(
            tf.map_fn(
                lambda file: format.fit(decode(file, state.pixel_range)),
                image_bytes,
                fn_output_signature=fitted,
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
    if suits_eight_bits(state.pixel_range):  # the check's images have been scaled already
        module.of_scaled_images = tf.function(
            classify, [inputs["serving_default"][1]], autograph=False
        )
    try:
        tf.saved_model.save(module, str(folder), signatures)
    except tf.errors.OpError as error:  # TensorFlow's way of saying that the disk is full
        raise OSError(error.message) from error


def read_saved_model(state: Exportable, folder: Path) -> Served:
    loaded = tf.saved_model.load(str(folder))
    if hasattr(loaded, "of_scaled_images"):
        return lambda images: loaded.of_scaled_images(tf.constant(images))
    return lambda images: loaded.signatures["serving_default"](images=tf.constant(images))


def write_keras(state: Exportable, folder: Path) -> None:
    portable_model(state.method, state.sharpness).save(folder / "model.keras")


def read_keras(state: Exportable, folder: Path) -> Served:
    model = load_model(folder / "model.keras", state.custom_objects)
    return lambda images: {"scores": model(images.astype(np.float32))}


def write_litert(state: Exportable, folder: Path, quantize: bool = False) -> None:
    built_in = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}  # a phone has no others
    optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
    _convert(
        state, folder / "model.tflite", "litert", target_spec=built_in, optimizations=optimizations
    )


def read_litert(state: Exportable, folder: Path) -> Served:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=(folder / "model.tflite").read_bytes()).get_signature_runner(
        "serving_default"
    )
    return lambda images: run(pixels=images.astype(np.float32))


def write_onnx(state: Exportable, folder: Path) -> None:
    _teach_onnx_erfc()
    _convert(state, folder / "model.onnx", "onnx")


@functools.cache
def _teach_onnx_erfc() -> None:
    """TensorFlow computes GELU by it, and ONNX has only Erf."""
    from tf2onnx.handler import tf_op

    @tf_op("Erfc")
    class Erfc:
        @classmethod
        def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
            one = graph.make_const(f"{node.name}/one", np.float32(1))
            erf = graph.make_node("Erf", node.input)
            node.type = "Sub"
            graph.replace_inputs(node, [one.output[0], erf.output[0]])


def read_onnx(state: Exportable, folder: Path) -> Served:
    import onnxruntime

    session = onnxruntime.InferenceSession((folder / "model.onnx").read_bytes())
    names = ["scores", "novelty"]
    return lambda images: dict(
        zip(names, session.run(names, {"pixels": images.astype(np.float32)}), strict=True)
    )


def _convert(state: Exportable, path: Path, format: str, **options: Any) -> None:
    pixels = tf.TensorSpec((None, *state.format.shape), tf.float32, "pixels")
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            _of_constants(state, pixels).export(str(path), format, False, [pixels], **options)
    except OSError:
        raise
    except Exception as error:  # each converter has kinds of its own
        raise InputError(
            f"The model cannot be converted to {format} ({first_line(error)}). "
            "Export a SavedModel instead."
        ) from error


@in_float32()
def _of_constants(state: Exportable, spec: tf.TensorSpec) -> keras.Model:
    """Prediction with its values written into the graph, or ONNX would take some for inputs."""
    traced = tf.function(lambda pixels: _predicted(state, pixels)[1:], autograph=False)
    frozen = with_constant_weights(traced.get_concrete_function(spec))
    shapes = {"scores": (len(state.ids),), "novelty": ()}
    layer = keras.layers.Lambda(lambda x: dict(zip(shapes, frozen(x), strict=True)), shapes)
    pixels = keras.Input(state.format.shape, name="pixels")
    return keras.Model(pixels, layer(pixels))


class Format(NamedTuple):
    write: Callable[..., None]
    read: Callable[[Exportable, Path], Served]
    modules: tuple[str, ...] = ()  # which the extra of the format's name installs


FORMATS = {
    "saved_model": Format(write_saved_model, read_saved_model),
    "keras": Format(write_keras, read_keras),
    "litert": Format(write_litert, read_litert, ("ai_edge_litert",)),
    "onnx": Format(write_onnx, read_onnx, ("tf2onnx", "onnxruntime")),
}
