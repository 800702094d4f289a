"""From a sweep's flags to its runs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from kcl.errors import InputError
from kcl.experiments import from_flags
from kcl.experiments.from_flags import CommandLine
from kcl.options import flags
from kcl.options.execution import ExecutionOptions
from kcl.options.experiment import COMMON_FIELDS, ExperimentOptions
from kcl.options.fields import Field, as_text, fields_of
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
    """Each item is NAME=VALUE,VALUE,... or, for one method alone, METHOD:NAME=VALUE,..."""
    axes: Axes = {}
    for item in varied:
        name, _, values = (part.strip() for part in item.partition("="))
        name = name.lstrip("-")
        if not (name and values):
            raise InputError(f"--vary takes NAME=VALUE,VALUE. Received {item!r}.")
        method, _, flag = name.rpartition(":")
        if flag == "seed" or flag in fields_of(ExecutionOptions):
            fix = "Use --seeds." if flag == "seed" else "It is no experimental setting."
            raise InputError(f"--vary cannot vary {flag}. {fix}")
        if method and flag in (*_FILES, "method"):
            raise InputError(f"--vary cannot vary {flag} for one method. Remove {method}:.")
        if name in axes:
            raise InputError(f"{name} is varied twice. List all of its values in one --vary.")
        if values.endswith(","):
            raise InputError(f"--vary={item} ends in a comma. Remove it, or the space after it.")
        axes[name] = [value.strip() for value in values.split(",")]
    return axes


def plan(shared: CommandLine, axes: Axes, seeds: Sequence[int]) -> list[Job]:
    """Every distinct run, seed by seed. A typed or varied flag goes to the methods that have it."""
    count = len(seeds) * math.prod(len(values) for values in axes.values())
    if count > MOST_RUNS:
        raise InputError(f"The sweep has {count:,} runs. The most is {MOST_RUNS:,}.")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    bases = [_base(shared, point) for point in points]
    # The flags of a user's method are not known before it is imported.
    from_flags.prepare(max(bases, key=lambda base: ":" in from_flags.method_named(base)))
    known = {name: field for base in bases for name, field in _method_fields(base).items()}
    _refuse_idle_axes(axes, bases)
    by_settings: dict[str, Job] = {}
    for base, point in zip(bases, points, strict=True):
        job = _job(base, point, known)
        by_settings.setdefault(repr(job.experiment.settings()), job)
    jobs = by_settings.values()
    if len({job.folder for job in jobs}) < len(jobs):
        raise InputError("Two of the varied flagfiles have one name. Rename one.")
    return [job.with_seed(seed) for seed in dict.fromkeys(seeds) for job in jobs]


def _refuse_idle_axes(axes: Axes, bases: list[CommandLine]) -> None:
    by_method = {from_flags.method_named(base): base for base in bases}
    for method, _, flag in (name.rpartition(":") for name in axes if ":" in name):
        if method not in by_method:
            raise InputError(
                f"--vary names {method}, which this sweep does not run. It runs "
                f"{', '.join(by_method)}."
            )
        if flag not in COMMON_FIELDS | _method_fields(by_method[method]):
            raise InputError(f"--{flag} does not apply to {method}. Remove it from --vary.")


def _varied_for(method: str, point: dict[str, str]) -> dict[str, str]:
    """A method's own value takes the place of the one for all."""
    for_all = {name: value for name, value in point.items() if ":" not in name}
    own = {
        name.rpartition(":")[2]: value
        for name, value in point.items()
        if name.rpartition(":")[0] == method
    }
    return {
        name: value for name, value in (for_all | own).items() if name not in (*_FILES, "method")
    }


def _base(shared: CommandLine, point: dict[str, str]) -> CommandLine:
    """Varied flagfiles come first, so that typed flags override them."""
    files = [f"--{name}={point[name]}" for name in _FILES if name in point]
    method = [f"--method={point['method']}"] if "method" in point else []
    return [*flags.expand(files), *shared, flags.Arguments(None, method)]


def _method_fields(command_line: CommandLine) -> dict[str, Field]:
    return fields_of(find_method(from_flags.method_named(command_line)).options)


def _job(base: CommandLine, point: dict[str, str], of_any_method: dict[str, Field]) -> Job:
    of_method = _method_fields(base)
    of_others = {name: field for name, field in of_any_method.items() if name not in of_method}
    varied = _varied_for(from_flags.method_named(base), point)
    last = flags.Arguments(None, [f"--{name}={value}" for name, value in varied.items()])
    command_line = []
    for arguments in (*base, last):
        if arguments.flagfile is None:
            _, [arguments] = flags.take([arguments], of_others)
        command_line.append(arguments)
    experiment, _ = from_flags.read(command_line)

    settings = experiment.settings()
    folders = [from_flags.folder_name(Path(point[name]).stem) for name in _FILES if name in point]
    folders.append(from_flags.folder_name(experiment.run.method))
    for name in varied:
        if name in settings:
            folders.append(f"{name}={quote(as_text(settings[name]), safe=',')}")
    return Job(Path(*folders, "seed"), experiment)
