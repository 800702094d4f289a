"""Twelve updates of one to three CIFAR-100 classes, each by `kcl.update` in a new process.

    python benchmarks/monthly_updates.py [flags of kcl.update]

A month brings 100 training and 50 test images of each new class. Earlier months' images are gone,
and the accuracy over all classes so far comes from the features that the learner held out.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from kcl.pipelines.benchmarks.tasks import select_classes
from kcl.pipelines.datasets.loading import load_named
from kcl.pipelines.images.image_format import FormatRequest

SIZES = [3, 1, 2] * 4


def main() -> None:
    data = select_classes(load_named("cifar100", FormatRequest()), 1993, sum(SIZES))
    with tempfile.TemporaryDirectory() as folder:
        month = Path(folder, "month.npz")
        for classes in np.split(np.arange(sum(SIZES)), np.cumsum(SIZES)[:-1]):
            arrays = {}
            for split, source, count in (("train", data.train, 100), ("test", data.test, 50)):
                rows = np.concatenate([np.flatnonzero(source.labels == c)[:count] for c in classes])
                arrays[f"x_{split}"] = source.read(rows)
                arrays[f"y_{split}"] = np.array(data.class_names)[source.labels[rows]]
            np.savez(month, **arrays)
            flags = ["--backbone=hf://timm/resnet18.a1_in1k", "--image_size=128"]
            flags += ["--interpolation=bilinear", "--resize=crop", *sys.argv[1:]]
            command = [sys.executable, "-m", "kcl.update", f"--model={folder}/model", *flags]
            table = subprocess.check_output([*command, f"--data={month}"], text=True)
            rows = [line.split() for line in table.splitlines() if line.endswith(" 50")]
            accuracy = np.mean([float(row[-2]) for row in rows])
            print(f"{len(rows):3} classes: {accuracy:.1f}", flush=True)


if __name__ == "__main__":
    main()
