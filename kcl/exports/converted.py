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
from kcl.exports.exportable import Exportable, Served, predicted
from kcl.exports.serving_files import rescaled
from kcl.pipelines.images.pixels import suits_eight_bits

_OUTPUTS = ("scores", "novelty")
_OPSET = 17


def _facts(state: Exportable) -> dict[str, Any]:
    return {
        "class_names": list(state.ids),
        "unknown_above": 1 - state.thresholds.false_alarms,
        "confident_from": state.confident_from,
    }


def write_litert(state: Exportable, folder: Path, quantize: bool = False) -> None:
    from ai_edge_litert.schema_py_generated import Model

    path = folder / "model.tflite"
    built_in = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}  # a phone has no others
    optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
    _convert(state, path, "litert", target_spec=built_in, optimizations=optimizations)

    content = bytearray(path.read_bytes())
    model = Model.GetRootAs(content)
    signature = model.SignatureDefs(0)
    named = map(signature.Outputs, range(signature.OutputsLength()))
    tensors = {output.Name().decode(): output.TensorIndex() for output in named}
    model.Subgraphs(0).OutputsAsNumpy()[:] = [tensors[name] for name in _OUTPUTS]  # in place
    path.write_bytes(content)
    with zipfile.ZipFile(path, "a") as files:  # as LiteRT attaches files to a model
        files.writestr("labels.txt", "".join(f"{name}\n" for name in state.ids))
        files.writestr("kcl.json", json.dumps(_facts(state)))


def read_litert(state: Exportable, folder: Path) -> Served:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=(folder / "model.tflite").read_bytes())
    run = interpreter.get_signature_runner("serving_default")
    return lambda images: run(pixels=images)


def write_onnx(state: Exportable, folder: Path) -> None:
    import onnx

    path = folder / "model.onnx"
    teach_tf2onnx_erfc()
    _convert(state, path, "onnx", opset_version=_OPSET)
    model = onnx.load(path)
    model.graph.output.sort(key=lambda output: _OUTPUTS.index(output.name))
    facts = {name: json.dumps(value) for name, value in _facts(state).items()}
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


def read_onnx(state: Exportable, folder: Path) -> Served:
    session = import_onnxruntime().InferenceSession((folder / "model.onnx").read_bytes())
    return lambda images: dict(zip(_OUTPUTS, session.run(None, {"pixels": images}), strict=True))


def _convert(state: Exportable, path: Path, format: str, **options: Any) -> None:
    pixels = tf.TensorSpec((None, None, None, state.format.channels), tf.uint8, "pixels")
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


def _outputs(state: Exportable, photos: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    pixels = tf.cast(photos, tf.float32)
    if state.pixel_range and suits_eight_bits(state.pixel_range):
        pixels = tf.clip_by_value(rescaled(pixels, *state.pixel_range), 0, 255)
    _, scores, novelty = predicted(state, portable_resizing.fit(state.format, pixels))
    return scores, novelty


@in_float32()
def _of_constants(state: Exportable, spec: tf.TensorSpec) -> keras.Model:
    """Prediction with its values written into the graph, or ONNX would take some for inputs."""
    traced = tf.function(functools.partial(_outputs, state), autograph=False)
    frozen = with_constant_weights(traced.get_concrete_function(spec))
    shapes = {"scores": (len(state.ids),), "novelty": ()}
    layer = keras.layers.Lambda(lambda x: dict(zip(_OUTPUTS, frozen(x), strict=True)), shapes)
    pixels = keras.Input(spec.shape[1:], dtype="uint8", name="pixels")
    return keras.Model(pixels, layer(pixels))
