"""Finding runs, and grouping those that differ in their seed alone."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from kcl.errors import InputError
from kcl.experiments.run_directory import FAILURE, RunDirectory
from kcl.options.fields import as_text
from kcl.options.methods import SCENARIOS
from kcl.options.registry import METHODS
from kcl.pipelines.paths import local_path
from kcl.store import migrations

NEW_TASKS = "accuracy_on_new_tasks"  # on each task after the first, when it has just been learned


@dataclass(frozen=True)
class StoredRun:
    path: Path
    record: dict[str, Any]  # results.json, or run.json if it is unfinished

    @property
    def finished(self) -> bool:
        return "timing" in self.record

    @property
    def scenarios(self) -> tuple[str, ...]:
        """Before it has scores, they follow from whether its tasks have the same classes."""
        scored = tuple(name for name in SCENARIOS if name in self.record)
        if scored:
            return scored
        classes = [tuple(task["classes"]) for task in self.record.get("tasks", [])]
        domains = len(classes) > 1 == len(set(classes))
        turned = self.settings["stream"] in ("permuted", "rotated")
        return SCENARIOS[2:] if domains or turned else SCENARIOS[:2]

    @property
    def trial(self) -> tuple[str, ...]:
        """The seed and the order of classes, by which runs are paired."""
        return tuple(self.settings[name] for name in ("seed", "class_order_seed", "class_order"))

    def score(self, part: str, key: str) -> Any:
        scores = self.record.get(part, {})
        if key != NEW_TASKS:
            return scores.get(key)
        later = scores.get("new_task_accuracy", [])[1:]
        return fmean(later) if later and None not in later else None

    @cached_property
    def settings(self) -> dict[str, str]:
        """As text, with the fingerprints of the data and the backbone."""
        values = migrations.run_settings(self.record["settings"])
        prints = {f"{n}_content": v and v[:8] for n, v in self.record["fingerprints"].items()}
        return {name: as_text(value) for name, value in (values | prints).items()}


@dataclass
class Group:
    """One setting, with a run for each seed."""

    settings: dict[str, str]
    runs: list[StoredRun] = field(default_factory=list)

    @property
    def finished(self) -> list[StoredRun]:
        return [run for run in self.runs if run.finished]

    def values(self, part: str, key: str) -> list[Any]:
        """An entry of each finished run's results, where it is defined."""
        found = (run.score(part, key) for run in self.finished)
        return [value for value in found if value is not None]

    def by_unit(self, by_trial: dict[tuple[str, ...], float | None]) -> list[float]:
        """Returns the values that count as independent: here, that of each seed."""
        return [value for value in by_trial.values() if value is not None]


@dataclass(frozen=True)
class Comparison:
    """The groups on one data set and kind of stream."""

    dataset: str
    stream: str
    evaluated_on: str
    groups: list[Group]
    scenarios: tuple[str, ...]
    baseline: str | None = None  # a method, or a row's label

    @property
    def title(self) -> str:
        return f"{self.dataset}, {self.stream} stream, {self.evaluated_on} split"

    @property
    def accuracy(self) -> str:
        """The score that the paper with this kind of benchmark goes by."""
        with_base = all(group.settings["base_classes"] for group in self.groups)
        return "average_incremental_accuracy" if with_base else "average_accuracy"

    @cached_property
    def _swept_by_method(self) -> list[tuple[str, str]]:
        values = defaultdict(set)
        for group in self.groups:
            for name, value in group.settings.items():
                values[group.settings["method"], name].add(value)
        return [pair for pair, taken in values.items() if len(taken) > 1]

    @property
    def swept(self) -> list[str]:
        """The settings that differ among the groups of some one method."""
        return list(dict.fromkeys(name for _, name in self._swept_by_method))

    def swept_for(self, group: Group) -> list[str]:
        return [
            name for method, name in self._swept_by_method if method == group.settings["method"]
        ]

    def label(self, group: Group, without: Sequence[str] = ()) -> str:
        shown = [name for name in self.swept_for(group) if name not in without]
        return " ".join([group.settings["method"], *(_flag(group, name) for name in shown)])

    def shared_settings(self) -> dict[str, str]:
        """Returns those that are set, and the same for every group."""
        first, *others = (group.settings for group in self.groups)
        return {
            name: value
            for name, value in first.items()
            if value and all(other.get(name) == value for other in others)
        }

    def oddities(self, group: Group) -> str:
        """Beyond its label: what was swept for others, and where it departs from most of them."""

        def odd(name: str) -> bool:
            values = (other.settings[name] for other in self.groups if name in other.settings)
            return name in self.swept or group.settings[name] != Counter(values).most_common()[0][0]

        names = [name for name in group.settings if name not in ("method", *self.swept_for(group))]
        return " ".join(_flag(group, name) for name in filter(odd, names))


def _flag(group: Group, name: str) -> str:
    return f"{name}={group.settings.get(name) or 'unset'}"


def by_value(text: str) -> tuple[float, str]:
    """A sort key that puts numbers in their own order."""
    try:
        return float(text), text
    except ValueError:
        return math.inf, text


def find_runs(folders: Sequence[str]) -> list[StoredRun]:
    """The runs in and under these folders. Of a run, results.json alone is enough."""
    runs: dict[Path, StoredRun] = {}
    for folder in folders:
        root = local_path(folder, "A run directory")
        root = root.parent if root.name == "results.json" else root
        paths = {file.parent for name in ("run.json", "results.json") for file in root.rglob(name)}
        if not (paths or any(root.rglob(FAILURE))):
            problem = "holds no run" if root.exists() else "does not exist"
            raise InputError(f"{folder} {problem}. Name a --run_dir of kcl.train or kcl.sweep.")
        for path in sorted(paths):
            directory = RunDirectory(path)
            record = directory.results() or directory.description() or {}
            if not {"settings", "fingerprints", "evaluated_on"} <= record.keys():
                raise InputError(f"{path} holds results that are not kcl's. Leave that folder out.")
            runs.setdefault(path.resolve(), StoredRun(path, record))
    return list(runs.values())


def find_failures(folders: Sequence[str]) -> dict[Path, str]:
    """Returns the runs that have failed, each with its reason in one line."""
    files = (
        file for each in folders for file in local_path(each, "A run directory").rglob(FAILURE)
    )
    reasons = {file.parent: RunDirectory(file.parent).failure() for file in sorted(files)}
    return {path: _gist(reason) for path, reason in reasons.items() if reason}


def _gist(reason: str) -> str:
    lines = reason.strip().splitlines() or [""]
    return lines[-1 if reason.startswith("Traceback") else 0][:300]


def compare(runs: Iterable[StoredRun], baseline: str | None = None) -> list[Comparison]:
    groups: dict[tuple, dict[frozenset, Group]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: (not run.finished, int(run.settings["seed"]))):
        settings = {name: value for name, value in run.settings.items() if name != "seed"}
        kind = settings["dataset"], settings["stream"], run.record["evaluated_on"], run.scenarios
        rivals = groups[kind]
        group = rivals.setdefault(frozenset(settings.items()), Group(settings))
        twins = [other for other in group.runs if other.settings == run.settings]
        if twins:
            logging.getLogger("kcl").warning(
                f"{run.path} has the settings and the seed of {twins[0].path}, and is left out."
            )
        else:
            group.runs.append(run)
    order = {name: index for index, name in enumerate(METHODS)}

    def position(group: Group) -> tuple:
        values = [by_value(value) for _, value in sorted(group.settings.items())]
        return order.get(group.settings["method"], len(order)), group.settings["method"], values

    return [
        Comparison(
            dataset, stream, split, sorted(rivals.values(), key=position), scenarios, baseline
        )
        for (dataset, stream, split, scenarios), rivals in sorted(groups.items())
    ]
