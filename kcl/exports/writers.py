"""Each format's writer, and a reader on the format's own runtime. None of them needs kcl."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kcl.encoders.files import load_model
from kcl.exports.converted import read_litert, read_onnx, write_litert, write_onnx
from kcl.exports.graph import KerasPredictor, Served
from kcl.exports.saved_model import read_saved_model, write_saved_model
from kcl.exports.serving_files import in_range
from kcl.methods.building import portable_model


def write_keras(predictor: KerasPredictor, folder: Path) -> None:
    portable_model(predictor.network.method, predictor.sharpness).save(folder / "model.keras")


def read_keras(predictor: KerasPredictor, folder: Path) -> Served:
    model = load_model(folder / "model.keras", predictor.network.custom_objects)
    return lambda images: {"scores": model(np.float32(in_range(images, predictor.pixel_range)))}


class Format(NamedTuple):
    write: Callable[..., None]
    read: Callable[[KerasPredictor, Path], Served]
    modules: tuple[str, ...] = ()  # which the extra of the format's name installs


FORMATS = {
    "saved_model": Format(write_saved_model, read_saved_model),
    "keras": Format(write_keras, read_keras),
    "litert": Format(write_litert, read_litert, ("ai_edge_litert",)),
    "onnx": Format(write_onnx, read_onnx, ("tf2onnx", "onnxruntime")),
}
