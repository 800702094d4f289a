"""What the tables hold."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kcl.options.methods import SCENARIO_TITLES
from kcl.reporting.published import published
from kcl.reporting.runs import Comparison, Group, by_value


class Mean(NamedTuple):
    """Over seeds. One seed has no standard deviation."""

    value: float | None
    deviation: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Mean":
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values) if values else None, deviation)


Cell = str | Mean


class Table(NamedTuple):
    name: str
    title: str
    headings: list[str]
    rows: list[list[Cell]]


def words(score: str) -> str:
    return score.replace("_", " ")


def tables_of(comparison: Comparison, score: str) -> Iterator[Table]:
    yield _summary(comparison, score)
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
    columns |= {
        "Seeds": [str(len(group.finished)) for group in groups],
        "Unfinished": [str(len(group.runs) - len(group.finished) or "") for group in groups],
        "Training seconds": [Mean.of(group.values("timing", "train_seconds")) for group in groups],
        "Other settings": [comparison.oddities(group) for group in groups],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table("summary", "Summary", list(columns), rows)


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
