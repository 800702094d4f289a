"""Validation scores of the weights whose defaults were chosen by them.

python -m benchmarks.default_weights [pass|napa_vq|learner|permuted]...
"""

import itertools
import statistics
import sys
from importlib.resources import files
from typing import Any

import numpy as np
import tensorflow as tf

import kcl

SEEDS = (10, 11)
PROTOTYPE_WEIGHTS = (10, 3, 1, 0.3, 0.1)


def validated(scenario: str, **options: Any) -> str:
    runs = [kcl.run(seed=seed, validation_fraction=0.2, verbose=False, **options) for seed in SEEDS]
    scores = [run.scores[scenario] for run in runs]
    accuracy = statistics.fmean(each["average_accuracy"] for each in scores)
    last = statistics.fmean(each["new_task_accuracy"][-1] for each in scores)
    return f"accuracy {accuracy:.1f}, last task {last:.1f}"


def in_one_pass() -> None:
    for weight in PROTOTYPE_WEIGHTS:
        options = {"preset": "quickstart", "method": "pass", "prototype_weight": weight}
        print(f"pass at {weight}:", validated("class_il", xla=False, **options), flush=True)


def with_coding_vectors() -> None:
    for start, weight in itertools.product(("random", "mean"), PROTOTYPE_WEIGHTS):
        options = {"method": "napa_vq", "coding_init": start, "prototype_weight": weight}
        scores = validated("class_il", preset="quickstart", xla=False, **options)
        print(f"napa_vq from {start} at {weight}:", scores, flush=True)


def in_a_learner() -> None:
    """Six digits and then two and two, scored on other training images."""
    sample = np.load(str(files("kcl.pipelines.data") / "mnist_sample.npz"))
    images = sample["x_train"][..., None]
    labels = sample["y_train"]
    held_out = np.arange(len(labels)) % 5 == 0
    for weight in PROTOTYPE_WEIGHTS:
        accuracies = []
        for seed in SEEDS:
            learner = kcl.Learner.create("mlp", "pass", seed=seed, prototype_weight=weight)
            for classes in (range(6), (6, 7), (8, 9)):
                rows = np.isin(labels, classes) & ~held_out
                learner.learn((images[rows], labels[rows]))
            scores = learner.evaluate((images[held_out], labels[held_out]))
            accuracies.append(
                [scores.accuracy, (scores.per_class["8"] + scores.per_class["9"]) / 2]
            )
        accuracy, last = np.mean(accuracies, axis=0)
        print(f"pass at {weight}: accuracy {accuracy:.1f}, last update {last:.1f}", flush=True)


def on_permuted_digits() -> None:
    settings = [
        {"method": "finetune"},
        *({"method": "ewc", "consolidation_weight": weight} for weight in (1000, 100, 10, 1)),
        *({"method": "si", "surrogate_weight": weight} for weight in (3, 1, 0.3, 0.1)),
    ]
    for options in settings:
        scores = validated(
            "domain_il", preset="permutedmnist_ccl", tasks=10, test_images_per_task=1000, **options
        )
        print(*options.values(), scores, flush=True)


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    parts = {
        "pass": in_one_pass,
        "napa_vq": with_coding_vectors,
        "learner": in_a_learner,
        "permuted": on_permuted_digits,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
