"""From a sweep's flags to its runs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kcl.errors import InputError
from kcl.experiments import from_flags
from kcl.options import flags
from kcl.options.experiment import COMMON_FIELDS, ExecutionOptions, ExperimentOptions
from kcl.options.fields import as_text, fields_of
from kcl.options.registry import find_method

MOST_RUNS = 10_000
_FILES = ("flagfile", "preset")

Axes = dict[str, list[str]]


@dataclass(frozen=True)
class Job:
    folder: Path  # within the sweep's own
    experiment: ExperimentOptions

    def with_seed(self, seed: int) -> "Job":
        run = replace(self.experiment.run, seed=seed)
        return Job(self.folder.with_name(f"seed{seed}"), replace(self.experiment, run=run))


def read_axes(varied: Sequence[str]) -> Axes:
    """Each item is NAME=VALUE,VALUE,..."""
    axes: Axes = {}
    for item in varied:
        name, _, values = (part.strip() for part in item.partition("="))
        name = name.lstrip("-")
        if not (name and values):
            raise InputError(f"--vary takes NAME=VALUE,VALUE. Received {item!r}.")
        if name == "seed" or name in fields_of(ExecutionOptions):
            fix = "Use --seeds." if name == "seed" else "It is no experimental setting."
            raise InputError(f"--vary cannot vary {name}. {fix}")
        if name in axes:
            raise InputError(f"{name} is varied twice. List all of its values in one --vary.")
        if values.endswith(","):
            raise InputError(f"--vary={item} ends in a comma. Remove it, or the space after it.")
        axes[name] = [value.strip() for value in values.split(",")]
    return axes


def plan(shared: Sequence[flags.Passage], axes: Axes, seeds: Sequence[int]) -> list[Job]:
    """Every distinct run, seed by seed. A typed or varied flag goes to the methods that have it."""
    if (count := math.prod(map(len, axes.values())) * len(seeds)) > MOST_RUNS:
        raise InputError(f"The sweep has {count:,} runs. The most is {MOST_RUNS:,}.")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    bases = [_base(shared, point) for point in points]
    fields = [*map(_fields, bases)]
    known = {name: field for each in fields for name, field in each.items()}
    settings: dict[str, Job] = {}
    for base, point, of_method in zip(bases, points, fields, strict=True):
        job = _job(base, point, of_method, known)
        settings.setdefault(repr(job.experiment.settings()), job)
    if len({job.folder for job in settings.values()}) < len(settings):
        raise InputError("Two of the varied flagfiles have one name. Rename one.")
    return [job.with_seed(seed) for seed in dict.fromkeys(seeds) for job in settings.values()]


def _base(shared: Sequence[flags.Passage], point: dict[str, str]) -> list[flags.Passage]:
    """Varied flagfiles come first, so that typed flags override them."""
    files = [f"--{name}={point[name]}" for name in _FILES if name in point]
    method = [f"--method={point['method']}"] if "method" in point else []
    return [*flags.expand(files), *shared, flags.Passage(None, method)]


def _fields(passages: Sequence[flags.Passage]) -> dict[str, Any]:
    from_flags.prepare_for_own_method(passages)
    return fields_of(find_method(from_flags.method_named(passages)).options)


def _job(base: Sequence[flags.Passage], point: dict[str, str], of_method: dict, known: dict) -> Job:
    varied = {name: value for name, value in point.items() if name not in (*_FILES, "method")}
    last = flags.Passage(None, [f"--{name}={value}" for name, value in varied.items()])
    of_others = {name: field for name, field in known.items() if name not in of_method}
    passages = [
        flags.take([passage], of_others)[1][0] if of_others and not passage.flagfile else passage
        for passage in [*base, last]
    ]
    experiment, _ = from_flags.read(passages)
    settings = experiment.settings()
    parts = [
        *(from_flags.folder_name(Path(point[name]).stem) for name in _FILES if name in point),
        from_flags.folder_name(experiment.run.method),
        *(
            f"{n}={quote(as_text(settings[n]), ',')}"
            for n in varied
            if n in of_method | COMMON_FIELDS
        ),
    ]
    return Job(Path(*parts, "seed"), experiment)
