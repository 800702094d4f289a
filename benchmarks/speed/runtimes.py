"""Times a frozen backbone's pass on each runtime: runtimes.py BACKBONE..."""

import sys
import time
from collections.abc import Callable

import numpy as np
from compare import show

from kcl.backend.startup import import_tensorflow_quietly

import_tensorflow_quietly()

import tensorflow as tf  # noqa: E402
import tf2onnx  # noqa: E402

from kcl.backend.machine import usable_cores  # noqa: E402
from kcl.backend.no_telemetry import import_onnxruntime  # noqa: E402
from kcl.encoders.encoder import Encoder  # noqa: E402
from kcl.encoders.spec import EncoderSpec  # noqa: E402
from kcl.exports.converted import teach_tf2onnx_erfc  # noqa: E402
from kcl.options.network import NetworkOptions  # noqa: E402
from kcl.pipelines.sources import Source  # noqa: E402

PHOTOS = np.random.default_rng(0).integers(0, 256, (16, 224, 224, 3)).astype(np.float32)
ROUNDS = 3


def on_onnx_runtime(encoder: Encoder) -> Callable:
    teach_tf2onnx_erfc()
    function = tf.function(encoder.embed, autograph=False)
    model, _ = tf2onnx.convert.from_function(function, [tf.TensorSpec(PHOTOS.shape)], opset=17)
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda photos: session.run(None, {session.get_inputs()[0].name: photos})[0]


def passes_of(backbone: str) -> dict[str, Callable]:
    spec = EncoderSpec.of(NetworkOptions(backbone, freeze_backbone=True), None, None)
    blank = Source.blank(1, spec.request.settle({PHOTOS.shape[1:]}))
    encoder = spec.build(blank, seed=0, weights_stay=True)
    passes = {
        "OpenVINO": encoder.frozen_pass.compiled("float32"),
        "OpenVINO, bfloat16": encoder.frozen_pass.compiled("mixed_bfloat16"),
        "TensorFlow": encoder.traced(encoder.embed, encoder.images_spec),
        "XLA": tf.function(encoder.embed, jit_compile=True, autograph=False),
        "ONNX Runtime": on_onnx_runtime(encoder),
    }
    for run in passes.values():
        run(PHOTOS)
    return passes


def main(backbones: list[str]) -> None:
    passes = {backbone: passes_of(backbone) for backbone in backbones}
    print("All are built.", flush=True)
    for backbone, by_runtime in passes.items():
        samples: dict[str, list[float]] = {name: [] for name in by_runtime}
        for _ in range(ROUNDS):
            for name, run in by_runtime.items():
                start = time.perf_counter()
                np.asarray(run(PHOTOS))
                samples[name].append(1000 * (time.perf_counter() - start) / len(PHOTOS))
        show(f"{backbone}: milliseconds a photo", samples)


if __name__ == "__main__":
    main(sys.argv[1:])
