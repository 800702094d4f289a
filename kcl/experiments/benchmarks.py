"""From an experiment's data options to its benchmark."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kcl.options.experiment import Experiment
from kcl.pipelines import tasks
from kcl.pipelines.images import FormatRequest
from kcl.pipelines.sources import Data

Loader = Callable[..., Data]  # `load_named`, or a stand-in that remembers

_HELD_OUT_WITHOUT_TEST_SPLIT = 0.2


class Prepared(NamedTuple):
    benchmark: tasks.Benchmark
    fingerprint: str
    evaluated_on: str


def prepare_benchmark(experiment: Experiment, request: FormatRequest, load: Loader) -> Prepared:
    options, seed = experiment.data, experiment.run.seed
    data = load(options.dataset, request, options.pixel_range, experiment.execution.data_dir)
    data = tasks.select_classes(data, options.class_order_seed, options.classes)
    fraction = options.validation_fraction
    if data.test is None and not fraction:
        fraction = _HELD_OUT_WITHOUT_TEST_SPLIT
        logging.getLogger("kcl").info(
            f"{options.dataset} has no test split, so {fraction:.0%} of each class is held out."
        )
    if fraction:
        train, held_out = data.train.hold_out(fraction, seed)
        data = replace(data, train=train, test=held_out)
    if options.stream == "split":
        benchmark = tasks.split(data, options.tasks, options.base_classes)
    else:
        domains = tasks.permuted if options.stream == "permuted" else tasks.rotated
        benchmark = domains(data, options.tasks, seed)
    benchmark = benchmark.limited(options.train_images_per_task, options.test_images_per_task, seed)
    return Prepared(benchmark, data.fingerprint, "validation" if fraction else "test")
