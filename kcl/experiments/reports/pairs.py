"""A setting against a baseline, seed by seed."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from kcl.errors import InputError, did_you_mean, first_few
from kcl.experiments.reports.comparisons import Comparison, Group
from kcl.options.data import DataOptions
from kcl.options.fields import fields_of

_OF_THE_STREAM = [*fields_of(DataOptions), "data_content"]


class Difference(NamedTuple):
    """The mean of paired differences, with Student's 95% interval. One pair gives no interval."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, differences: Sequence[float]) -> "Difference":
        if len(differences) < 2:
            return cls(*differences)
        from scipy import stats  # slow to load

        mean = statistics.fmean(differences)
        margin = float(stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences))
        return cls(mean, mean - margin, mean + margin)


def candidates(comparison: Comparison) -> list[Group]:
    return [
        group
        for group in comparison.groups
        if comparison.baseline in (group.settings["method"], comparison.label(group))
    ]


def check_baseline(comparisons: Sequence[Comparison], baseline: str) -> None:
    if not any(map(candidates, comparisons)):
        labels = [*dict.fromkeys(each.label(g) for each in comparisons for g in each.groups)]
        known = {*labels, *(g.settings["method"] for each in comparisons for g in each.groups)}
        raise InputError(
            f"There is no run of the baseline {baseline!r}.{did_you_mean(baseline, known)} "
            f"The rows are {first_few(labels)}."
        )


def partner_of(group: Group, comparison: Comparison) -> Group | None:
    """Of the baseline's settings on the same stream, the one that is most like this group's."""
    ours = group.settings
    named = candidates(comparison)
    alike = [g for g in named if all(g.settings[name] == ours[name] for name in _OF_THE_STREAM)]
    if not alike or group in named:
        return None
    distances = [sum(ours.get(n, v) != v for n, v in other.settings.items()) for other in alike]
    nearest = [other for other, d in zip(alike, distances, strict=True) if d == min(distances)]
    if len(nearest) > 1:
        rows = first_few([repr(comparison.label(other)) for other in nearest])
        raise InputError(f"Several rows could be the baseline: {rows}. Give one as --baseline.")
    return nearest[0]


def differences(group: Group, partner: Group, scenario: str, score: str) -> list[float]:
    """Subtracts the partner's score in each trial that both have finished."""
    ours, theirs = (
        {run.trial: run.score(scenario, score) for run in each.finished}
        for each in (group, partner)
    )
    shared = [trial for trial in ours if None not in (ours[trial], theirs.get(trial))]
    return group.by_unit({trial: ours[trial] - theirs[trial] for trial in shared})
