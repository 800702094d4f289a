"""Scoring a method. One pass over the images serves every scenario."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from keras import ops

from kcl.methods.base import Method
from kcl.methods.variables import all_variables, get_state, set_state
from kcl.pipelines.benchmarks.tasks import Benchmark
from kcl.pipelines.sources import Source

_SAMPLED_FEATURES = 2000


@dataclass(frozen=True)
class Evaluation:
    accuracies: dict[str, list[float]]  # by scenario, one for each task so far
    per_class: dict[str, dict[str, float]]  # by scenario and class name
    confusion: np.ndarray  # a (true class, predicted class) row an image, with no task given
    features: np.ndarray  # of an evenly spaced sample of the images
    labels: np.ndarray
    tasks: np.ndarray


def outputs(method: Method, source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Features and logits, batch by batch."""
    for features, _ in method.image_encoder.embed_batches(source):
        yield features, method.logits_now(features)


def evaluate(method: Method, benchmark: Benchmark, tasks_so_far: int) -> Evaluation:
    tasks = benchmark.tasks[:tasks_so_far]
    source = Source.join([task.test for task in tasks])
    owners = np.repeat(np.arange(len(tasks)), [len(task.test) for task in tasks])
    task_classes = np.array([method.class_mask(task.classes) for task in tasks])
    sampled = np.arange(len(source)) % math.ceil(len(source) / _SAMPLED_FEATURES) == 0
    among_all = np.empty(len(source), int)
    within_task = np.empty(len(source), int)
    sample = []
    start = 0
    for features, logits in outputs(method, source):
        rows = slice(start, start + len(logits))
        among_all[rows] = logits.argmax(axis=1)
        within_task[rows] = np.where(task_classes[owners[rows]], logits, -np.inf).argmax(axis=1)
        sample.append(features[sampled[rows]])
        start = rows.stop

    accuracies = {}
    per_class = {}
    for scenario in benchmark.scenarios:
        predicted = within_task if scenario == "task_il" else among_all
        correct = predicted == source.labels
        accuracies[scenario] = list(_percent_by_group(correct, owners).values())
        per_class[scenario] = {
            benchmark.class_names[label]: accuracy
            for label, accuracy in _percent_by_group(correct, source.labels).items()
        }
    return Evaluation(
        accuracies=accuracies,
        per_class=per_class,
        confusion=np.stack([source.labels, among_all], axis=1),
        features=np.concatenate(sample),
        labels=source.labels[sampled],
        tasks=owners[sampled],
    )


def _percent_by_group(correct: np.ndarray, groups: np.ndarray) -> dict[int, float]:
    hits = np.bincount(groups, weights=correct)
    counts = np.bincount(groups)
    return {group: float(100 * hits[group] / counts[group]) for group in np.unique(groups)}


def accuracy_ahead(method: Method, source: Source) -> float:
    """On a task that is still to come, among all classes, learned or not."""
    hits = 0
    for features, labels in method.image_encoder.embed_batches(source):
        predicted = np.argmax(method.class_logits(ops.array(features)), axis=1)
        hits += int((predicted == labels).sum())
    return 100 * hits / len(source)


@contextlib.contextmanager
def in_mid_task(method: Method, at_hand: Source) -> Iterator[None]:
    """The method predicts as if its task ended here, and is afterwards exactly as it was."""
    variables = all_variables(method)
    before = get_state(method, variables)
    try:
        method.prepare_prediction(at_hand)
        yield
    finally:
        set_state(method, variables, before)
