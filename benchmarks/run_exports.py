"""Runs what `exports.py` wrote, one photo at a time on one thread, without kcl or TensorFlow.

python benchmarks/run_exports.py OUTPUT
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps


def scorer(file: Path) -> Callable[[np.ndarray], np.ndarray]:
    if file.suffix == ".tflite":
        run = Interpreter(str(file), num_threads=1).get_signature_runner()
        return lambda pixels: run(pixels=pixels)["scores"]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: session.run(["scores"], {"pixels": pixels})[0]


def main(output: Path) -> None:
    expected = json.loads((output / "labels.json").read_text())
    for file in sorted(output.glob("*/model.*")):
        names, score = json.loads(file.with_name("class_names.json").read_text()), scorer(file)
        labels, seconds = [], []
        for path in expected:
            pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
            start = time.perf_counter()
            labels.append(names[score(pixels[None]).argmax()])
            seconds.append(time.perf_counter() - start)
        same = np.sum(np.array([*expected.values()]) == labels)
        print(
            f"{file.parent.name}: {file.stat().st_size / 1e6:.1f} MB, "
            f"{1000 * np.median(seconds):.1f} ms, "
            f"predict's label on {same} of {len(labels)}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
