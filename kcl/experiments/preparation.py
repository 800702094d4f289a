"""From an experiment's data options to its benchmark."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from kcl.options.data import DataOptions
from kcl.options.experiment import ExperimentOptions, check_scenario
from kcl.pipelines.benchmarks import sampling, sequences, tasks
from kcl.pipelines.datasets.columns import TableOptions
from kcl.pipelines.datasets.names import natural_key
from kcl.pipelines.datasets.tfds import HELD_OUT_SPLITS
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Data

Loader = Callable[..., Data]  # `load_named`, or a stand-in that remembers

_HELD_OUT_WITHOUT_TEST_SPLIT = 0.2
# A plain "validation" is held out from the training data.
_TITLES = {"test": "test", "validation": "official validation"}


class Prepared(NamedTuple):
    benchmark: tasks.Benchmark
    fingerprint: str
    evaluated_on: str
    held_out: tuple[str, ...]  # the splits that it would score, in order of preference
    natural_class_order: bool  # class 2 comes before class 10


def prepare_benchmark(
    experiment: ExperimentOptions,
    request: FormatRequest,
    load: Loader,
    begun: dict[str, Any] | None,
) -> Prepared:
    """A run keeps the resizing, split and order with which it, or its base task, has `begun`."""
    options = experiment.data
    seed = experiment.run.seed
    held_out: tuple[str, ...] = HELD_OUT_SPLITS
    if begun is not None:
        request = replace(
            request,
            interpolation=begun["image_format"]["interpolation"],
            central_share=begun["image_format"]["central_share"],
        )
        held_out = tuple(begun["held_out_splits"])
    natural = begun is None or begun["natural_class_order"]
    parts = _load(experiment, request, load, held_out, natural)
    for data in parts.values():
        data.check_trainable()
    split = "validation" if any(data.test_is_validation for data in parts.values()) else "test"
    fraction = options.validation_fraction
    lacking = [title for title, data in parts.items() if data.test is None]
    if lacking and not fraction:
        fraction = _HELD_OUT_WITHOUT_TEST_SPLIT
        logging.getLogger("kcl").info(
            f"{lacking[0]} has no test split, so {fraction:.0%} of each class is held out."
        )
    if fraction:
        for title, data in parts.items():
            train, validation = data.train.hold_out(fraction, seed)
            parts[title] = replace(data, train=train, test=validation)
    if options.cut_by_user:
        benchmark = tasks.joined(parts)
        fingerprint = sequences.joint_fingerprint([*parts.values()])
    else:
        [data] = parts.values()
        benchmark = _cut(data, options, seed)
        fingerprint = data.fingerprint
    benchmark = _sampled(benchmark, options, seed)
    check_scenario(experiment.method, benchmark.kind, "this sequence of tasks")
    return Prepared(
        benchmark=benchmark,
        fingerprint=fingerprint,
        evaluated_on="validation" if fraction else _TITLES[split],
        held_out=held_out,
        natural_class_order=natural,
    )


def _load(
    experiment: ExperimentOptions,
    request: FormatRequest,
    load: Loader,
    held_out: tuple[str, ...],
    natural: bool,
) -> dict[str, Data]:
    """The data set, or each task of the user's own, under a title for messages."""
    options = experiment.data
    if experiment.given.tasks is not None:
        return sequences.load_task_pairs(experiment.given.tasks, request, options.pixel_range)
    if options.stream == "folders":
        root = local_path(options.dataset, "--dataset")
        return sequences.load_task_folders(root, request, options.pixel_range)
    data_dir = experiment.execution.data_dir
    table_options = TableOptions(options.path_column, options.label_column, options.images_dir)
    data = load(options.dataset, request, options.pixel_range, data_dir, held_out, table_options)
    if natural and data.sorted_by_name:
        data = data.in_order_of(sorted(data.class_names, key=natural_key))
    data = tasks.select_classes(
        data, options.class_order_seed, options.classes, options.class_order
    )
    return {options.dataset: data}


def _cut(data: Data, options: DataOptions, seed: int) -> tasks.Benchmark:
    if options.scenario == "domain_il":
        domains = tasks.permuted if options.stream == "permuted" else tasks.rotated
        return domains(data, options.tasks, seed)
    sizes = options.task_sizes
    if not sizes:
        sizes = tuple(tasks.equal_sizes(len(data.class_names), options.tasks, options.base_classes))
    return tasks.split(data, sizes)


def _sampled(benchmark: tasks.Benchmark, options: DataOptions, seed: int) -> tasks.Benchmark:
    benchmark = benchmark.limited(options.train_images_per_task, options.test_images_per_task, seed)
    if options.imbalance:
        benchmark = sampling.long_tailed(benchmark, options.imbalance, seed)
    if options.shots:
        benchmark = sampling.few_shot(benchmark, options.shots, seed)
    if options.stream == "blurry":
        benchmark = sampling.blurred(benchmark, options.blur, seed)
    return benchmark
