"""The scores of both papers and of later work, each under its own name, in percent."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

Row = Sequence[float] | None  # accuracy on tasks 0..i after task i; None if nothing was scored
Point = tuple[
    int, int, Sequence[float]
]  # a step, the tasks ended before it, accuracy on each begun

_AVERAGES = ("average_accuracy", "final_accuracy", "average_incremental_accuracy", "forgetting")


def forgetting_by_task(rows: Sequence[Row]) -> list[float]:
    """For each earlier task, its best accuracy before the last row less that in the last row."""
    *earlier, last = rows
    scored = [row for row in earlier if row is not None]
    if last is None or len(scored) < len(earlier):
        return []
    return [max(row[task] for row in scored[task:]) - last[task] for task in range(len(scored))]


def pooled(accuracies: Sequence[float], test_counts: Sequence[int]) -> float:
    """Accuracy over all test images of these tasks."""
    return fmean(accuracies, test_counts[: len(accuracies)])


def summarize(rows: Sequence[Row], test_counts: Sequence[int]) -> dict[str, Any]:
    """The entry of results.json for one scenario, as far as the rows go."""
    last = rows[-1]
    assert last is not None
    stages = [None if row is None else pooled(row, test_counts) for row in rows]
    just_learned = [None if row is None else row[-1] for row in rows]
    curve = [_mean(forgetting_by_task(rows[: end + 1])) for end in range(len(rows))]
    transfers = [last[t] - then for t, then in enumerate(just_learned[:-1]) if then is not None]
    return {
        "accuracy_matrix": [
            [*(row or []), *[None] * len(test_counts)][: len(test_counts)] for row in rows
        ],
        "average_accuracy": fmean(last),
        "final_accuracy": stages[-1],
        "average_incremental_accuracy": _mean(stages),
        "forgetting": curve[-1],
        "backward_transfer": _mean(transfers),
        "stage_accuracy": stages,
        "new_task_accuracy": just_learned,
        "forgetting_curve": curve,
    }


def anytime_scores(points: Sequence[Point]) -> dict[str, Any]:
    """Anytime accuracy (Caccia et al., 2022) and worst-case accuracy (De Lange et al., 2023)."""
    curve = [[step, fmean(row)] for step, _, row in points]
    lowest = [
        min([latest, *(row[task] for _, tasks_done, row in points if tasks_done > task)])
        for task, latest in enumerate(points[-1][2])
    ]
    return {
        "anytime_accuracy": fmean(accuracy for _, accuracy in curve),
        "worst_case_accuracy": fmean(lowest),
        "anytime_curve": curve,
        "anytime_points": [
            {"step": step, "tasks_done": tasks_done, "accuracies": list(row)}
            for step, tasks_done, row in points
        ],
    }


def forward_transfer(ahead: Sequence[float], untrained: Sequence[float]) -> float | None:
    """Of Lopez-Paz and Ranzato (2017). Both hold one accuracy for each task after the first."""
    return _mean([now - at_first for now, at_first in zip(ahead, untrained, strict=False)])


def latest_curves(
    scenario: str, rows: Sequence[Row], test_counts: Sequence[int]
) -> dict[str, float]:
    """The newest point of each of a scenario's curves, by its tag in TensorBoard."""
    last = rows[-1] or []
    scores = summarize(rows, test_counts)
    averages = {name: scores[name] for name in _AVERAGES} | {"new_task_accuracy": last[-1]}
    averages["old_tasks_accuracy"] = pooled(last[:-1], test_counts) if last[:-1] else None
    values = {f"{scenario}/{name}": value for name, value in averages.items() if value is not None}
    for kind, by_task in (("accuracy", last), ("forgetting", forgetting_by_task(rows))):
        values |= {f"{scenario}_{kind}/task_{t + 1:02d}": v for t, v in enumerate(by_task)}
    return values


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None
