"""How much of a finished run's score depends on BatchNorm's moving statistics.

    python -m benchmarks.batch_norm RUN_DIR...

The weights stay as they are. The statistics are estimated anew on as many plain images as the
memory holds: on the memory itself, and on images drawn from the training data of all tasks.
"""

import sys
from pathlib import Path

import keras
import numpy as np

from kcl.backend.keras_internals import all_layers
from kcl.engine.evaluation import evaluate
from kcl.experiments.run import Run
from kcl.experiments.run_directory import RunDirectory
from kcl.pipelines.sources import Source
from kcl.train import read_experiment


def accuracy_with_statistics_of(source: Source, run: Run) -> float:
    backbone = run.method.image_encoder.backbone
    for layer in all_layers(backbone):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    backbone(source.read(np.arange(len(source))).astype(np.float32), training=True)
    evaluation = evaluate(run.method, run.benchmark, len(run.benchmark.tasks))
    return float(np.mean(evaluation.accuracies["class_il"]))


def main(path: Path) -> None:
    directory = RunDirectory(path)
    experiment, _ = read_experiment([f"--flagfile={path / 'flags.cfg'}"])
    run = Run(experiment, begun=directory.description())
    run.restore(directory.checkpoints.newest())
    memory, train = run.memory.source(), Source.join([t.train for t in run.benchmark.tasks])
    drawn = train.take(np.random.default_rng(0).choice(len(train), len(memory), replace=False))
    print(
        f"{path}: {run.scores()['class_il']['average_accuracy']:.2f} as trained, "
        f"{accuracy_with_statistics_of(memory, run):.2f} with the memory's statistics, "
        f"{accuracy_with_statistics_of(drawn, run):.2f} with those of all tasks"
    )


if __name__ == "__main__":
    for run_dir in sys.argv[1:]:
        main(Path(run_dir))
