"""Compiling a Keras model for this CPU with OpenVINO, and running what was compiled."""

import functools
import importlib.util
import io
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from kcl.backend.no_telemetry import import_openvino

_ELEMENT_TYPES = {"float32": "f32", "mixed_bfloat16": "bf16"}
_MOST_STREAMS = 16  # as many images as a pass gets at once


def is_installed() -> bool:
    return importlib.util.find_spec("openvino") is not None


@functools.cache
def _core() -> Any:
    return import_openvino().Core()


def has_bfloat16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def target() -> str:
    """All that a compiled model depends on, beside the model and its precision."""
    of_cpu = [
        _core().get_property("CPU", name)
        for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
    ]
    return f"{import_openvino().__version__} {of_cpu}"


def compile_model(model: Any, precision: str) -> bytes:
    """Compiles a Keras model for one image at a time, so that no image affects another."""
    import keras  # not above, since running a compiled model needs neither
    import tensorflow as tf

    from kcl.backend import graph

    values = {id(variable): variable.numpy() for variable in model.variables}

    def on_constants(image: graph.Tensor) -> graph.Tensor:
        constants = [(variable, tf.constant(values[id(variable)])) for variable in model.variables]
        with keras.StatelessScope(constants):
            return model(image, training=False)

    traced = graph.traced(on_constants, graph.Spec([1, *model.input_shape[1:]]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.pb")
        path.write_bytes(traced.graph.as_graph_def().SerializeToString())
        whole = _core().read_model(path)
    features = whole.output(traced.outputs[0].name)  # each unused tensor is an output too
    needed = import_openvino().Model([features.get_node()], whole.get_parameters())
    compiled = _core().compile_model(needed, "CPU", _settings(precision, threads=1, streams=1))
    exported = io.BytesIO()
    compiled.export_model(exported)
    return exported.getvalue()


def _settings(precision: str, threads: int, streams: int) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": _ELEMENT_TYPES[precision],
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": str(streams),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # the cores also decode, and may serve other processes
    }


class CompiledModel:
    """A model that any number of threads may call, and that computes on so many cores."""

    def __init__(self, exported: bytes, precision: str, threads: int) -> None:
        self.precision = precision
        self._exported = exported
        self._threads = threads
        self._by_streams: dict[int, Any] = {}
        self._lock = threading.Lock()

    def is_accepted(self) -> bool:
        """Tells whether OpenVINO can import it here."""
        try:
            self._imported(streams=1)
        except RuntimeError:
            return False
        return True

    @property
    def image_shape(self) -> tuple[int, ...]:
        return tuple(self._imported(streams=1).input().shape)[1:]

    @property
    def width(self) -> int:
        return int(self._imported(streams=1).output().shape[1])

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """The cores share the work of a lone image. Of several, each core takes its own."""
        streams = 1 if len(images) == 1 else min(self._threads, _MOST_STREAMS)
        model = self._imported(streams)
        outputs = np.empty((len(images), model.output().shape[1]), np.float32)
        if streams == 1:
            request = model.create_infer_request()
            for row, image in enumerate(images):
                outputs[row] = request.infer(image[None].astype(np.float32))[0]
            return outputs

        def keep(request: Any, row: int) -> None:
            outputs[row] = request.get_output_tensor().data

        queue = import_openvino().AsyncInferQueue(model, 2 * streams)
        queue.set_callback(keep)
        try:
            for row, image in enumerate(images):
                queue.start_async(image[None].astype(np.float32), userdata=row)
        finally:
            queue.wait_all()
        return outputs

    def _imported(self, streams: int) -> Any:
        with self._lock:
            if streams not in self._by_streams:
                settings = _settings(self.precision, self._threads, streams)
                self._by_streams[streams] = _core().import_model(self._exported, "CPU", settings)
            return self._by_streams[streams]
