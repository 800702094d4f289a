"""LiteRT and ONNX files, which take a photo of any size and carry their class names."""

import contextlib
import functools
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kcl.backend.no_telemetry import import_onnxruntime
from kcl.backend.tensorflow_internals import with_constant_weights
from kcl.backend.tracing import in_float32
from kcl.errors import InputError, first_line
from kcl.exports import portable_resizing
from kcl.exports.graph import KerasPredictor, Served, predicted
from kcl.exports.serving_files import rescaled
from kcl.pipelines.images.pixels import suits_eight_bits

_OUTPUTS = ("scores", "novelty")
_OPSET = 17


def _facts(predictor: KerasPredictor) -> dict[str, Any]:
    return {
        "class_names": predictor.names,
        "unknown_above": predictor.unknown_above,
        "confident_from": predictor.confident_from,
    }


def write_litert(predictor: KerasPredictor, folder: Path, quantize: bool = False) -> None:
    from ai_edge_litert.schema_py_generated import Model

    path = folder / "model.tflite"
    built_in = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}  # a phone has no others
    optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
    _convert(predictor, path, "litert", target_spec=built_in, optimizations=optimizations)

    content = bytearray(path.read_bytes())
    model = Model.GetRootAs(content)
    signature = model.SignatureDefs(0)
    named = map(signature.Outputs, range(signature.OutputsLength()))
    tensors = {output.Name().decode(): output.TensorIndex() for output in named}
    model.Subgraphs(0).OutputsAsNumpy()[:] = [tensors[name] for name in _OUTPUTS]  # in place
    path.write_bytes(content)
    with zipfile.ZipFile(path, "a") as files:  # as LiteRT attaches files to a model
        files.writestr("labels.txt", "".join(f"{name}\n" for name in predictor.names))
        files.writestr("kcl.json", json.dumps(_facts(predictor)))


def read_litert(predictor: KerasPredictor, folder: Path) -> Served:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=(folder / "model.tflite").read_bytes())
    run = interpreter.get_signature_runner("serving_default")
    return lambda images: run(pixels=images)


def write_onnx(predictor: KerasPredictor, folder: Path) -> None:
    import onnx

    path = folder / "model.onnx"
    teach_tf2onnx_erfc()
    _convert(predictor, path, "onnx", opset_version=_OPSET)
    model = onnx.load(path)
    model.graph.output.sort(key=lambda output: _OUTPUTS.index(output.name))
    facts = {name: json.dumps(value) for name, value in _facts(predictor).items()}
    onnx.helper.set_model_props(model, facts)
    onnx.save(model, path)


@functools.cache
def teach_tf2onnx_erfc() -> None:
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


def read_onnx(predictor: KerasPredictor, folder: Path) -> Served:
    session = import_onnxruntime().InferenceSession((folder / "model.onnx").read_bytes())
    return lambda images: dict(zip(_OUTPUTS, session.run(None, {"pixels": images}), strict=True))


def _convert(predictor: KerasPredictor, path: Path, format: str, **options: Any) -> None:
    pixels = tf.TensorSpec((None, None, None, predictor.format.channels), tf.uint8, "pixels")
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            _of_constants(predictor, pixels).export(str(path), format, False, [pixels], **options)
    except OSError:
        raise
    except Exception as error:  # each converter has kinds of its own
        raise InputError(
            f"The model cannot be converted to {format} ({first_line(error)}). "
            "Export a SavedModel instead."
        ) from error


def _outputs(predictor: KerasPredictor, photos: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    pixels = tf.cast(photos, tf.float32)
    if predictor.pixel_range and suits_eight_bits(predictor.pixel_range):
        pixels = tf.clip_by_value(rescaled(pixels, *predictor.pixel_range), 0, 255)
    _, scores, novelty = predicted(predictor, portable_resizing.fit(predictor.format, pixels))
    return scores, novelty


@in_float32()
def _of_constants(predictor: KerasPredictor, spec: tf.TensorSpec) -> keras.Model:
    """Prediction with its values written into the graph, or ONNX would take some for inputs."""
    traced = tf.function(functools.partial(_outputs, predictor), autograph=False)
    frozen = with_constant_weights(traced.get_concrete_function(spec))
    shapes = {"scores": (len(predictor.names),), "novelty": ()}
    layer = keras.layers.Lambda(lambda x: dict(zip(_OUTPUTS, frozen(x), strict=True)), shapes)
    pixels = keras.Input(spec.shape[1:], dtype="uint8", name="pixels")
    return keras.Model(pixels, layer(pixels))
