"""Scoring a method. One pass over the images serves every scenario."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kcl.methods.shared.method import Method
from kcl.pipelines.reading import read_in_order
from kcl.pipelines.sources import Source
from kcl.pipelines.tasks import Benchmark

_SAMPLED_FEATURES = 2000


@dataclass(frozen=True)
class Evaluation:
    accuracies: dict[str, list[float]]  # by scenario, one for each task so far
    confusion: np.ndarray  # a (true class, predicted class) row an image, with no task given
    features: np.ndarray  # of an evenly spaced sample of the images
    labels: np.ndarray
    tasks: np.ndarray


def outputs(method: Method, source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Features and logits, batch by batch."""
    for images, _ in read_in_order(source):
        features = method.embed_now(images)
        yield features, method.logits_now(features)


def evaluate(method: Method, benchmark: Benchmark, tasks_so_far: int) -> Evaluation:
    tasks = benchmark.tasks[:tasks_so_far]
    source = Source.join([task.test for task in tasks])
    owners = np.repeat(np.arange(len(tasks)), [len(task.test) for task in tasks])
    own_classes = np.array([np.isin(np.arange(method.capacity), t.classes) for t in tasks])
    sampled = np.arange(len(source)) % -(-len(source) // _SAMPLED_FEATURES) == 0
    among_all, within_task = np.empty((2, len(source)), int)
    sample, start = [], 0
    for features, logits in outputs(method, source):
        rows = slice(start, start := start + len(logits))
        among_all[rows] = logits.argmax(axis=1)
        within_task[rows] = np.where(own_classes[owners[rows]], logits, -np.inf).argmax(axis=1)
        sample.append(features[sampled[rows]])

    def by_task(predicted: np.ndarray) -> list[float]:
        correct = np.bincount(owners, predicted == source.labels)
        return (100 * correct / np.bincount(owners)).tolist()

    return Evaluation(
        {s: by_task(within_task if s == "task_il" else among_all) for s in benchmark.scenarios},
        np.stack([source.labels, among_all], axis=1),
        np.concatenate(sample),
        source.labels[sampled],
        owners[sampled],
    )
