"""Changing which training images a benchmark's tasks have. Test images stay as they are."""

import numpy as np

from kcl.errors import InputError, first_few
from kcl.pipelines.benchmarks.tasks import Benchmark
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Source, rank_among_equals


def long_tailed(benchmark: Benchmark, ratio: float, seed: int) -> Benchmark:
    """Class sizes fall exponentially in order of arrival, to `ratio` times the first class's."""
    shares = ratio ** np.linspace(0, 1, len(benchmark.class_names))
    counts = _counts(benchmark)
    largest = np.min(counts / shares, where=counts > 0, initial=np.inf)
    quotas = np.maximum(np.rint(largest * shares), 1)
    return benchmark.with_training(
        [
            _at_most(task.train, quotas, generator(seed, "long tail", index))
            for index, task in enumerate(benchmark.tasks)
        ]
    )


def few_shot(benchmark: Benchmark, shots: int, seed: int) -> Benchmark:
    """So many images of each class, in every task but the first."""
    base, *later = benchmark.tasks
    names = benchmark.class_names
    counts = _counts(benchmark)[1:]
    short = np.flatnonzero(((counts > 0) & (counts < shots)).any(axis=0))
    if len(short):
        lacking = first_few([repr(names[label]) for label in short])
        raise InputError(f"--shots={shots}, but there are fewer images of {lacking}. Lower it.")
    few = (
        _at_most(task.train, np.full(len(names), shots), generator(seed, "shots", index))
        for index, task in enumerate(later)
    )
    return benchmark.with_training([base.train, *few])


def blurred(benchmark: Benchmark, share: float, seed: int) -> Benchmark:
    """Each task trades this share of its images for other tasks'. Every image still comes once."""
    sizes = np.array([len(task.train) for task in benchmark.tasks])
    traded = np.rint(share * sizes).astype(int)
    if len(sizes) == 1:
        raise InputError("--stream=blurry needs two tasks or more. Raise --tasks.")
    # A task that is larger than all the others together gets what they have to give.
    traded = np.minimum(traded, traded.sum() - traded)
    random = generator(seed, "blur")
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    order = random.permutation(len(tasks))
    rows = order[rank_among_equals(tasks[order]) < traded[tasks[order]]]
    tasks[rows] = _elsewhere(tasks[rows], random)
    images = Source.join([task.train for task in benchmark.tasks])
    return benchmark.with_training(
        [images.take(np.flatnonzero(tasks == t)) for t in range(len(sizes))]
    )


def _elsewhere(homes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A shuffle of `homes` that leaves no entry equal. None may make up more than half."""
    moved = random.permutation(homes)
    for home in np.unique(homes):
        stuck = np.flatnonzero((homes == home) & (moved == home))
        free = np.flatnonzero((homes != home) & (moved != home))
        partners = random.choice(free, len(stuck), replace=False)
        moved[stuck] = moved[partners]
        moved[partners] = home
    return moved


def _counts(benchmark: Benchmark) -> np.ndarray:
    """Training images, by task and class."""
    classes = len(benchmark.class_names)
    return np.array([np.bincount(task.train.labels, minlength=classes) for task in benchmark.tasks])


def _at_most(source: Source, quotas: np.ndarray, random: np.random.Generator) -> Source:
    order = random.permutation(len(source))
    labels = source.labels[order]
    return source.take(np.sort(order[rank_among_equals(labels) < quotas[labels]]))
