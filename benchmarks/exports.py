"""Exports a learner of flower photos for `run_exports.py`, with `predict`'s labels to compare with.

python -m benchmarks.exports FLOWERS OUTPUT
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import kcl

BACKBONE = "hf://timm/resnet18.a1_in1k"
EXPORTS = {"litert": ("litert", False), "quantized": ("litert", True), "onnx": ("onnx", False)}


def main(flowers: Path, output: Path) -> None:
    paths = np.array(sorted(map(str, flowers.resolve().glob("*/*.jpg"))), object)
    labels = np.array([Path(path).parent.name for path in paths])
    test = np.arange(len(paths)) % 4 == 0
    learner = kcl.Learner.create(BACKBONE)
    learner.learn((paths[~test], labels[~test]))
    learner.save(output / "learner")
    expected = {each.path: each.label for each in learner.predict(paths)}
    (output / "labels.json").write_text(json.dumps(expected))
    scored_on = paths[test], labels[test]
    for name, (format, quantize) in EXPORTS.items():
        record = learner.export(
            output / name, format=format, quantize=quantize, eval_data=scored_on
        )
        print(f"{name}: accuracy {record['accuracy']:.1f}, loss {record['accuracy_loss']:.1f}")

    learner.export(output / "saved_model")
    serve = tf.saved_model.load(str(output / "saved_model")).signatures["serving_bytes"]
    served = (serve(image_bytes=tf.io.read_file(path)[None])["label"][0] for path in expected)
    same = sum(
        label.numpy().decode() == expected[path]
        for path, label in zip(expected, served, strict=True)
    )
    print(f"saved_model: predict's label on {same} of {len(expected)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
