"""Settings that differ in their order of classes alone, taken together."""

from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import fmean

from kcl.experiments.reports.comparisons import Comparison, Group

_OF_THE_ORDER = ("class_order_seed", "class_order")


@dataclass
class OverOrders(Group):
    """Each order counts once, with the mean of its seeds."""

    def values(self, part: str, key: str) -> list[float]:
        return self.by_unit({run.trial: run.score(part, key) for run in self.finished})

    def by_unit(self, by_trial: dict[tuple[str, ...], float | None]) -> list[float]:
        by_order = defaultdict(list)
        for (_, *order), value in by_trial.items():
            if value is not None:
                by_order[tuple(order)].append(value)
        return [*map(fmean, by_order.values())]


def over_class_orders(comparison: Comparison) -> Comparison | None:
    """Returns None unless some setting was run in several orders."""
    merged: dict[frozenset, Group] = {}
    for group in comparison.groups:
        settings = group.settings | dict.fromkeys(_OF_THE_ORDER, "")
        merged.setdefault(frozenset(settings.items()), OverOrders(settings)).runs.extend(group.runs)
    if len(merged) == len(comparison.groups):
        return None
    return replace(comparison, groups=list(merged.values()))
