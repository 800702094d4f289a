"""Requests that TF Serving replays before it takes real ones, so that the first is not slow."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.probes import probe_images


def write_warm_up(format: ImageFormat, folder: Path, scaled_back: np.ndarray) -> None:
    """`scaled_back` gives, for each 8-bit value, the one in the learner's range."""
    images = scaled_back[probe_images(format).read(np.arange(1))]
    requests = {
        "serving_default": ("images", images),
        "serving_bytes": ("image_bytes", [tf.io.encode_png(images[0]).numpy()]),
    }
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as file:
        for signature, (name, values) in requests.items():
            file.write(_prediction_log(signature, name, values))


def _prediction_log(signature: str, name: str, values: np.ndarray | list[bytes]) -> bytes:
    """TF Serving's PredictionLog. The package that defines it would pin TensorFlow's version."""
    model_spec = _field(3, signature.encode())
    entry = _field(1, name.encode()) + _field(2, tf.make_tensor_proto(values).SerializeToString())
    predict_request = _field(1, model_spec) + _field(2, entry)
    predict_log = _field(1, predict_request)
    return _field(6, predict_log)


def _field(number: int, content: bytes) -> bytes:
    """A protocol buffer's field of bytes: its number, its length in groups of 7 bits, and them."""
    length = len(content)
    groups = [length >> shift & 127 for shift in range(0, max(length.bit_length(), 1), 7)]
    return bytes([number << 3 | 2, *(group | 128 for group in groups[:-1]), groups[-1]]) + content
