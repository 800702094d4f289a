"""What the tables hold."""

import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kcl.experiments.reports.class_orders import over_class_orders
from kcl.experiments.reports.comparisons import NEW_TASKS, Comparison, Group, by_value
from kcl.experiments.reports.pairs import Difference, differences, partner_of
from kcl.experiments.reports.published import on_this_benchmark, published
from kcl.options.methods import SCENARIO_TITLES

_SCORES = {
    "average_accuracy": "Average accuracy over tasks",
    "final_accuracy": "Final accuracy over images",
    "average_incremental_accuracy": "Average incremental accuracy",
    "forgetting": "Forgetting",
    NEW_TASKS: "Accuracy on new tasks",
    "backward_transfer": "Backward transfer",
    "forward_transfer": "Forward transfer",
    "anytime_accuracy": "Anytime accuracy",
    "worst_case_accuracy": "Worst-case accuracy",
}


class Mean(NamedTuple):
    """Over seeds. One seed has no standard deviation."""

    value: float | None
    deviation: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Mean":
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values) if values else None, deviation)


Cell = str | Mean | Difference


class Table(NamedTuple):
    name: str
    title: str
    headings: list[str]
    rows: list[list[Cell]]


def words(score: str) -> str:
    return score.replace("_", " ")


def scores_of_run(results: dict[str, Any]) -> Table:
    scores = {title: results[name] for name, title in SCENARIO_TITLES.items() if name in results}
    rows: list[list[Cell]] = [
        [title, *("-" if each[key] is None else Mean.of([each[key]]) for each in scores.values())]
        for key, title in _SCORES.items()
        if all(key in each for each in scores.values())
    ]
    split = f"On the {results['evaluated_on']} split, in percent"
    return Table("scores", "Scores", [split, *scores], rows)


def headline_tables(comparison: Comparison, score: str) -> Iterator[Table]:
    yield _summary(comparison, score)
    if comparison.baseline:
        yield _paired(comparison, score, "paired_differences", units="seeds")
    merged = over_class_orders(comparison)
    if merged:
        yield _over_orders(merged, score)
    if merged and comparison.baseline:
        yield _paired(merged, score, "paired_over_class_orders", units="class orders")


def failures_table(failures: Mapping[Path, str]) -> Table:
    rows: list[list[Cell]] = [[str(path), reason] for path, reason in failures.items()]
    return Table("failed_runs", "Runs that failed", ["Run", "Reason"], rows)


def tables_of(comparison: Comparison, score: str) -> Iterator[Table]:
    yield from headline_tables(comparison, score)
    shared: list[list[Cell]] = [[*pair] for pair in comparison.shared_settings().items()]
    yield Table("shared_settings", "Settings that all rows share", ["Setting", "Value"], shared)
    yield _costs(comparison)
    yield _published(comparison)
    for curve in ("stage_accuracy", "new_task_accuracy"):
        yield _by_stage(comparison, curve)
    for down, across in itertools.combinations(comparison.swept, 2):
        for key in dict.fromkeys((score, "forgetting")):
            yield _by_two_flags(comparison, down, across, key)


def _summary(comparison: Comparison, score: str) -> Table:
    groups = comparison.groups
    columns: dict[str, Sequence[Cell]] = {"Method": [comparison.label(g) for g in groups]}
    for scenario, key in itertools.product(comparison.scenarios, (score, "forgetting")):
        name = f"{SCENARIO_TITLES[scenario]} {words(key)}"
        columns[name] = [Mean.of(group.values(scenario, key)) for group in groups]
        columns[f"{name}, published"] = [" or ".join(published(g, scenario, key)) for g in groups]
        if (scenario, key) == (comparison.scenarios[0], "forgetting"):  # 0 if nothing is learned
            name = f"{SCENARIO_TITLES[scenario]} {words(NEW_TASKS)}"
            columns[name] = [Mean.of(group.values(scenario, NEW_TASKS)) for group in groups]
    for key in ("anytime_accuracy", "worst_case_accuracy", "forward_transfer"):
        values = [group.values(comparison.scenarios[0], key) for group in groups]
        columns[_SCORES[key]] = [*map(Mean.of, values)] if any(values) and key != score else []
    columns |= {
        "Seeds": [str(len(group.finished)) for group in groups],
        "Unfinished": [str(len(group.runs) - len(group.finished) or "") for group in groups],
        "Training seconds": [Mean.of(group.values("timing", "train_seconds")) for group in groups],
        "Other settings": [comparison.oddities(group) for group in groups],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table("summary", "Summary", list(columns), rows)


def _over_orders(merged: Comparison, score: str) -> Table:
    scenario = merged.scenarios[0]
    keys = [*dict.fromkeys((score, "forgetting", NEW_TASKS))]
    return Table(
        "over_class_orders",
        f"{SCENARIO_TITLES[scenario]} mean and standard deviation over class orders",
        ["Method", *(_SCORES[key] for key in keys), "Class orders", "Runs"],
        [
            [
                merged.label(group),
                *(Mean.of(group.values(scenario, key)) for key in keys),
                str(len(group.values(scenario, "average_accuracy"))),
                str(len(group.finished)),
            ]
            for group in merged.groups
        ],
    )


def _paired(comparison: Comparison, score: str, name: str, units: str) -> Table:
    scenario = comparison.scenarios[0]
    keys = [*dict.fromkeys((score, "forgetting", NEW_TASKS))]
    rows: list[list[Cell]] = []
    for group in comparison.groups:
        partner = partner_of(group, comparison)
        if partner:
            gaps = [differences(group, partner, scenario, key) for key in keys]
            labels = comparison.label(group), comparison.label(partner)
            rows.append([*labels, *map(Difference.of, gaps), str(len(gaps[0]))])
    return Table(
        name,
        f"{SCENARIO_TITLES[scenario]} difference to the baseline, with a 95% interval over {units}",
        ["Method", "Baseline", *(_SCORES[key] for key in keys), f"Shared {units}"],
        rows,
    )


def _costs(comparison: Comparison) -> Table:
    keys = "stored_bytes", "forward_passes", "backward_passes"

    def cell(values: list[int]) -> str:
        return f"{statistics.fmean(values):.0f}" if values else ""

    rows: list[list[Cell]] = [
        [comparison.label(group), *(cell(group.values("cost", key)) for key in keys)]
        for group in comparison.groups
        if group.values("cost", "stored_bytes")
    ]
    return Table("cost", "Cost", ["Method", *(words(key).capitalize() for key in keys)], rows)


def _published(comparison: Comparison) -> Table:
    """Of every method that a supplement has on this benchmark, whether it was run here or not."""
    rows = on_this_benchmark(comparison.groups, comparison.scenarios[0])
    keys = [key for key in _SCORES if any(row.get(key) for row in rows)]
    return Table(
        "published",
        f"Published {SCENARIO_TITLES[comparison.scenarios[0]]} figures, not measured here",
        ["Method", "Flagfile", *(_SCORES[key] for key in keys), "Supplement"],
        [
            [
                f"{row['method']} {row['flags']}",
                row["preset"],
                *map(row.__getitem__, keys),
                row["supplement"],
            ]
            for row in rows
        ],
    )


def curve_of(group: Group, scenario: str, name: str) -> list[Mean]:
    by_stage = zip(*group.values(scenario, name), strict=True)
    return [Mean.of([value for value in values if value is not None]) for values in by_stage]


def _by_stage(comparison: Comparison, name: str) -> Table:
    scenario = comparison.scenarios[0]
    curves = {comparison.label(g): curve_of(g, scenario, name) for g in comparison.groups}
    stages = max(map(len, curves.values()))
    return Table(
        name,
        f"{SCENARIO_TITLES[scenario]} {words(name)} after each task",
        ["Method", *(str(stage + 1) for stage in range(stages))],
        [
            [label, *curve, *[Mean.of([])] * (stages - len(curve))]
            for label, curve in curves.items()
        ],
    )


def _by_two_flags(comparison: Comparison, down: str, across: str, score: str) -> Table:
    scenario = comparison.scenarios[0]
    cells: dict[tuple[str, str], dict[str, Mean]] = {}
    for group in comparison.groups:
        if {down, across} <= {*comparison.swept_for(group)} & group.settings.keys():
            row = comparison.label(group, without=(down, across)), group.settings[down]
            mean = Mean.of(group.values(scenario, score))
            cells.setdefault(row, {})[group.settings[across]] = mean
    if all(len(row) == 1 for row in cells.values()):  # the two were not swept as a grid
        cells = {}
    values = sorted({value for row in cells.values() for value in row}, key=by_value)
    return Table(
        f"{score}_by_{down}_and_{across}",
        f"{SCENARIO_TITLES[scenario]} {words(score)} by {down} and {across}",
        ["Method", down, *(f"{across}={value}" for value in values)],
        [[*row, *(means.get(v, Mean.of([])) for v in values)] for row, means in cells.items()],
    )
