"""Exports a learner of flower photos for `run_exports.py`, with `predict`'s labels to compare with.

python benchmarks/exports.py FLOWERS OUTPUT
"""

import sys
from pathlib import Path

import numpy as np

import kcl
from benchmarks.flowers import BACKBONE, RESIZING
from kcl.learner.prediction import unlabelled
from kcl.pipelines.images.image_format import ImageFormat

EXPORTS = {"litert": ("litert", False), "quantized": ("litert", True), "onnx": ("onnx", False)}


def main(flowers: Path, output: Path) -> None:
    paths = np.array(sorted(map(str, flowers.glob("*/*.jpg"))), object)
    labels, test = np.array([Path(p).parent.name for p in paths]), np.arange(len(paths)) % 4 == 0
    learner = kcl.Learner.create(BACKBONE, **RESIZING)
    learner.learn((paths[~test], labels[~test]))
    for name, (format, quantize) in EXPORTS.items():
        scored_on = paths[test], labels[test]
        record = learner.export(
            output / name, format=format, quantize=quantize, eval_data=scored_on
        )
        print(f"{name}: accuracy {record['accuracy']:.1f}, loss {record['accuracy_loss']:.1f}")
    photos, _ = unlabelled(paths, ImageFormat(*record["image_shape"], record["resize"]), None)
    expected = [prediction.label for prediction in learner.predict(paths)]
    np.savez(output / "photos.npz", pixels=photos.read(np.arange(len(paths))), labels=expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
