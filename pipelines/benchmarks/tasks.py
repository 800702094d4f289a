"""Benchmarks: a data set cut into a sequence of tasks."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kcl.errors import InputError, did_you_mean, first_few
from kcl.pipelines.datasets.names import normalize, refuse_look_alikes
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Data, Source


@dataclass(frozen=True)
class Task:
    classes: Sequence[int]
    train: Source
    test: Source


@dataclass(frozen=True)
class Benchmark:
    """Classes are numbered in order of arrival."""

    class_names: tuple[str, ...]
    tasks: tuple[Task, ...]
    scenarios: tuple[str, ...]

    @property
    def kind(self) -> str:
        """class_il, domain_il, or blurry if a class is taught in several tasks but not in all."""
        taught = np.concatenate([np.unique(task.train.labels) for task in self.tasks])
        recurring = self.scenarios[0] == "class_il" and np.bincount(taught).max() > 1
        return "blurry" if recurring else self.scenarios[0]

    def with_training(self, sources: Sequence[Source]) -> "Benchmark":
        pairs = zip(self.tasks, sources, strict=True)
        return replace(self, tasks=tuple(replace(task, train=train) for task, train in pairs))

    def limited(self, train_images: int | None, test_images: int | None, seed: int) -> "Benchmark":
        """At most this many images in each task, drawn afresh for each."""
        tasks = (
            replace(
                task,
                train=_sample(task.train, train_images, generator(seed, "train sample", index)),
                test=_sample(task.test, test_images, generator(seed, "test sample", index)),
            )
            for index, task in enumerate(self.tasks)
        )
        return replace(self, tasks=tuple(tasks))


def select_classes(
    data: Data, order_seed: int | None, count: int | None, named: Sequence[str] | None = None
) -> Data:
    """Put the classes in order of arrival, and keep the first `count`."""
    total = len(data.class_names)
    if count is not None and count > total:
        raise InputError(f"The data set has {total} classes, so --classes cannot be {count}.")
    order = np.arange(total)
    if named:
        order = _named_order(data.class_names, [*map(normalize, named)], count or total)
    elif order_seed is not None:  # the legacy generator, because published orders come from it
        order = np.random.RandomState(order_seed).permutation(total)
    order = order[:count]
    new_label = np.full(total, -1)
    new_label[order] = np.arange(len(order))
    return replace(
        data,
        class_names=tuple(data.class_names[label] for label in order),
        train=data.train.relabel(new_label),
        test=data.test and data.test.relabel(new_label),
    )


def _named_order(known: Sequence[str], named: Sequence[str], count: int) -> np.ndarray:
    labels = {name: label for label, name in enumerate(known)}
    for name, times in Counter(named).items():
        if name not in labels:
            raise InputError(
                f"--class_order names {name!r}, which is no class.{did_you_mean(name, known)} "
                f"The classes are {first_few(known)}."
            )
        if times > 1:
            raise InputError(f"--class_order names {name!r} more than once. Remove one.")
    if len(named) < count:
        missing = first_few([repr(name) for name in known if name not in named])
        raise InputError(
            f"--class_order leaves out {missing}. Name them too, or add --classes={len(named)}."
        )
    return np.array([labels[name] for name in named])


def equal_sizes(total: int, tasks: int, base_classes: int | None = None) -> list[int]:
    """Equal tasks, or a base task and then `tasks` equal ones."""
    base = base_classes or 0
    rest = total - base
    if rest <= 0:
        raise InputError(f"--base_classes={base} leaves none of the {total} classes. Lower it.")
    if rest % tasks:
        fitting = ", ".join(str(count) for count in range(1, rest + 1) if rest % count == 0)
        which = f"The {rest} classes after the base task" if base else f"{total} classes"
        raise InputError(f"{which} do not divide into {tasks} tasks. --tasks can be {fitting}.")
    return [base] * bool(base) + [rest // tasks] * tasks


def split(data: Data, sizes: Sequence[int]) -> Benchmark:
    """Tasks with so many classes of their own."""
    (train, test) = _both_splits(data)
    ends = np.cumsum(sizes).tolist()
    if ends[-1] != len(data.class_names):
        raise InputError(
            f"--task_sizes add up to {ends[-1]}, but there are {len(data.class_names)} classes. "
            "Change the sizes, or --classes."
        )

    def task(classes: range) -> Task:
        splits = [s.take(np.flatnonzero(np.isin(s.labels, classes))) for s in (train, test)]
        if not len(splits[1]):
            names = first_few([repr(data.class_names[label]) for label in classes])
            raise InputError(f"There are no test images of {names}. Add some.")
        return Task(classes, *splits)

    sequence = tuple(task(range(start, end)) for start, end in zip([0, *ends], ends, strict=False))
    return Benchmark(data.class_names, sequence, ("class_il", "task_il"))


def joined(parts: Mapping[str, Data]) -> Benchmark:
    """A task of each data set. Their classes match by name."""
    labels: dict[str, int] = {}
    tasks = []
    for title, data in parts.items():
        for label in np.unique(data.train.labels):
            labels.setdefault(data.class_names[label], len(labels))
        refuse_look_alikes([*labels, *data.class_names])
        strays = [repr(name) for name in data.class_names if name not in labels]
        if strays:
            raise InputError(
                f"{title} has test images but no training images of {first_few(strays)}."
            )
        if not data.test:
            raise InputError(f"{title} has no images to evaluate on. Add more, or a test split.")
        new_label = np.array([labels[name] for name in data.class_names])
        splits = (source.relabel(new_label) for source in (data.train, data.test))
        tasks.append(Task(sorted(new_label.tolist()), *splits))
    domains = len(tasks) > 1 and all(len({*task.train.labels}) == len(labels) for task in tasks)
    scenarios = ("domain_il",) if domains else ("class_il", "task_il")
    return Benchmark(tuple(labels), tuple(tasks), scenarios)


def permuted(data: Data, tasks: int, seed: int) -> Benchmark:
    """Every task has all classes, under a permutation of the pixels of its own."""
    pixels = data.train.format.height * data.train.format.width
    return _domains(data, tasks, lambda t: generator(seed, "permutation", t).permutation(pixels))


def rotated(data: Data, tasks: int, seed: int) -> Benchmark:
    """Every task has all classes, turned by an angle of its own in [0, 180) degrees."""
    angles = generator(seed, "rotation").uniform(0, 180, tasks)
    return _domains(data, tasks, lambda t: rotation_origins(data.train.format, angles[t]))


def rotation_origins(format: ImageFormat, degrees: float) -> np.ndarray:
    """Each pixel's nearest origin under a counter-clockwise turn; -1 where it lies outside."""
    middle_y = (format.height - 1) / 2
    middle_x = (format.width - 1) / 2
    y, x = np.indices((format.height, format.width))
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    row = np.rint(middle_y + cos * (y - middle_y) + sin * (x - middle_x)).astype(int)
    column = np.rint(middle_x - sin * (y - middle_y) + cos * (x - middle_x)).astype(int)
    inside = (row >= 0) & (row < format.height) & (column >= 0) & (column < format.width)
    return np.where(inside, row * format.width + column, -1).ravel()


def _domains(data: Data, tasks: int, origins: Callable[[int], np.ndarray]) -> Benchmark:
    train, test = _both_splits(data)
    classes = range(len(data.class_names))
    sequence = tuple(
        Task(classes, train.move_pixels(moves), test.move_pixels(moves))
        for moves in map(origins, range(tasks))
    )
    return Benchmark(data.class_names, sequence, ("domain_il",))


def _both_splits(data: Data) -> tuple[Source, Source]:
    if not data.test:
        raise InputError("The data has no images to evaluate on. Add more, or a test split.")
    absent = np.setdiff1d(np.arange(len(data.class_names)), data.train.labels).tolist()
    if absent:
        names = first_few([repr(data.class_names[label]) for label in absent])
        raise InputError(f"There are no training images of {names}. Add some, or check the names.")
    return data.train, data.test


def _sample(source: Source, count: int | None, random: np.random.Generator) -> Source:
    if count is None or count >= len(source):
        return source
    return source.take(np.sort(random.choice(len(source), count, replace=False)))
