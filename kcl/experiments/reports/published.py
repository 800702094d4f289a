"""The figures that the two papers' supplements give, and the settings that they belong to."""

import csv
import functools
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from kcl.experiments import from_flags
from kcl.experiments.reports.comparisons import Group
from kcl.options import flags
from kcl.options.experiment import COMMON_FIELDS
from kcl.options.fields import as_text, fields_of
from kcl.options.methods import ReplayOptions

# The supplements give no hyper-parameters for other methods than their own.
_FULLY_SPECIFIED = ("ccl_fp", "ccl_fp_plus", "napa_vq")
_COMPARISONS = ("CCL-FP Table 2", "CCL-FP Table 3", "NAPA-VQ Table 9", "NAPA-VQ Table 10")
_BENCHMARK = (
    "dataset",
    "stream",
    "tasks",
    "base_classes",
    "classes",
    "task_sizes",
    "imbalance",
    "shots",
)
# On the figure to compare with. A sample of the test images estimates the same score.
_WITHOUT_EFFECT = {
    "seed",
    "precision",
    "dataset",
    "init_from",
    "test_images_per_task",
    "evaluate_every",
}
_BUDGET = {name for name, field in fields_of(ReplayOptions).items() if not field.rules.tuned}


@functools.cache
def _rows() -> list[dict[str, str]]:
    text = resources.files("kcl.experiments.reports").joinpath("published.csv").read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


@functools.cache
def _defining_settings(preset: str, more: str = "") -> dict[str, str]:
    arguments = [f"--preset={preset}", *more.split()]
    settings = from_flags.read(list(flags.expand(arguments)))[0].settings()
    names = settings.keys() - _WITHOUT_EFFECT
    if settings["method"] not in _FULLY_SPECIFIED:
        names &= {*COMMON_FIELDS, *_BUDGET, "exemplars_per_class"}
    return {"dataset": Path(settings["dataset"]).name} | {n: as_text(settings[n]) for n in names}


def published(group: Group, scenario: str, score: str) -> list[str]:
    """Usually one figure or none. Two tables of one supplement disagree on one setting."""
    settings = group.settings | {"dataset": Path(group.settings["dataset"]).name}
    rows = [
        row
        for row in _rows()
        if (row["method"], row["scenario"]) == (settings["method"], scenario)
        and row.get(score)
        and _defining_settings(row["preset"], f"--method={row['method']} {row['flags']}").items()
        <= settings.items()
    ]
    return list(dict.fromkeys(row[score] for row in rows))


def on_this_benchmark(groups: Sequence[Group], scenario: str) -> list[dict[str, str]]:
    """The supplements' comparisons of methods, on these groups' data and tasks."""

    def benchmark(settings: dict[str, str]) -> tuple[str, ...]:
        return Path(settings["dataset"]).name, *(settings[name] for name in _BENCHMARK[1:])

    wanted = {benchmark(group.settings) for group in groups}
    merged = dict[tuple, dict[str, str]]()
    for row in _rows():
        compared = row["supplement"] in _COMPARISONS and row["scenario"] == scenario
        if compared and benchmark(_defining_settings(row["preset"])) in wanted:
            entry = merged.setdefault((row["preset"], row["method"], row["flags"]), dict(row))
            entry |= {name: value for name, value in row.items() if not entry[name]}
            if row["supplement"] not in entry["supplement"]:
                entry["supplement"] += f", {row['supplement']}"
    return list(merged.values())
