"""Figures of scores."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kcl.display.heat_map import draw_heat_map
from kcl.experiments.reports.comparisons import Comparison, Group, by_value
from kcl.experiments.reports.tables import Mean, curve_of, words
from kcl.options.methods import SCENARIO_TITLES

MOST_LINES = 30
_MOST_MATRICES = 16
_DASHES = (("-", "o"), ("--", "s"), (":", "^"))


class Picture(NamedTuple):
    name: str
    title: str
    figure: Figure


def panels(count: int, side: float, columns: int = 4) -> tuple[Figure, list[Any]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((side * columns + 1, side * rows + 0.3), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def caption(axes: Any, label: str) -> None:
    axes.set_title(label.replace(" ", "\n"), fontsize=9)


def best(comparison: Comparison, score: str, count: int) -> list[Group]:
    """The groups with the highest scores, in their usual order."""

    def mean(group: Group) -> float:
        return Mean.of(group.values(comparison.scenarios[0], score)).value or 0.0

    finished = [group for group in comparison.groups if group.finished]
    kept = sorted(finished, key=mean, reverse=score != "forgetting")[:count]
    return [group for group in finished if group in kept]


def figures_of(comparison: Comparison, score: str) -> Iterator[Picture]:
    yield from curves_of(comparison, score)
    yield from _against_storage(comparison, score)
    for flag in comparison.swept:
        yield from _against(comparison, flag, score)


def curves_of(comparison: Comparison, score: str) -> Iterator[Picture]:
    """Those that mean something for one run too."""
    yield _over_tasks(comparison, best(comparison, score, MOST_LINES))
    yield _matrices(comparison, best(comparison, score, _MOST_MATRICES))
    yield from _anytime(comparison, best(comparison, score, MOST_LINES))


def _line_chart(titles: Sequence[str]) -> tuple[Figure, list[Any]]:
    figure = Figure((11, 4), layout="constrained")
    both = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, title in zip(both, titles, strict=True):
        axes.set_ylabel(title)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(both)


def _band(axes: Any, x: Sequence[float], means: Sequence[Mean], index: int, label: str) -> None:
    middle, spread = np.array(means, float).T
    dash, marker = _DASHES[index // 10 % len(_DASHES)]
    colour = f"C{index % 10}"
    axes.plot(
        x, middle, dash, marker=marker, markersize=4 * (len(x) < 30), color=colour, label=label
    )
    axes.fill_between(x, middle - spread, middle + spread, color=colour, alpha=0.15, lw=0)


def _legend(figure: Figure) -> None:
    lines = figure.axes[0].get_lines()
    labels = [str(line.get_label()) for line in lines]
    figure.set_size_inches(9 + 0.07 * max(map(len, labels)), max(4, 0.2 * len(labels) + 0.5))
    figure.legend(lines, labels, loc="outside right center", frameon=False, fontsize=9)


def _over_tasks(comparison: Comparison, groups: Sequence[Group]) -> Picture:
    scenario = comparison.scenarios[0]
    figure, both = _line_chart(["accuracy on all tasks so far (%)", "forgetting (%)"])
    for axes, name in zip(both, ("stage_accuracy", "forgetting_curve"), strict=True):
        for index, group in enumerate(groups):
            curve = curve_of(group, scenario, name)
            _band(axes, range(1, len(curve) + 1), curve, index, comparison.label(group))
        axes.set_xlabel("tasks learned")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(figure)
    title = f"{SCENARIO_TITLES[scenario]} scores after each task, with one standard deviation"
    return Picture("over_tasks", title, figure)


def _anytime(comparison: Comparison, groups: Sequence[Group]) -> Iterator[Picture]:
    figure, [axes] = _line_chart(["accuracy on all tasks begun (%)"])
    for index, group in enumerate(groups):
        curves = [np.array(c) for c in group.values(comparison.scenarios[0], "anytime_curve")]
        if curves:
            # Where a seed draws the tasks' images, it also decides the steps at which they end.
            steps = np.unique(np.concatenate(curves)[:, 0])
            by_step = np.transpose([np.interp(steps, *curve.T) for curve in curves]).tolist()
            _band(axes, steps.tolist(), [*map(Mean.of, by_step)], index, comparison.label(group))
    if axes.get_lines():
        axes.set_xlabel("steps")
        _legend(figure)
        yield Picture("anytime", "Accuracy within the tasks, with one standard deviation", figure)


def _against_storage(comparison: Comparison, score: str) -> Iterator[Picture]:
    figure, [axes] = _line_chart([f"{words(score)} (%)"])
    for index, group in enumerate(best(comparison, score, MOST_LINES)):
        sizes = group.values("cost", "stored_bytes")
        mean = Mean.of(group.values(comparison.scenarios[0], score))
        if sizes and mean.value is not None:
            place = np.mean(sizes) / 1e6
            style = f"C{index % 10}{_DASHES[index // 10][1]}"
            axes.plot(place, mean.value, style, label=comparison.label(group))
            spread = np.array([-1, 1]) * (mean.deviation or 0) + mean.value
            axes.vlines(place, *spread, color=f"C{index % 10}")
    if axes.get_lines():
        axes.set_xlabel("stored state (MB)")
        low, high = axes.dataLim.intervalx
        axes.set_xscale("log" if high > 20 * low else "linear")
        _legend(figure)
        yield Picture(
            "by_stored_bytes", f"{words(score).capitalize()} against stored state", figure
        )


def _matrices(comparison: Comparison, groups: Sequence[Group]) -> Picture:
    scenario = comparison.scenarios[0]
    figure, all_axes = panels(len(groups), 2.5)
    for axes, group in zip(all_axes, groups, strict=True):
        matrix = np.array(group.values(scenario, "accuracy_matrix"), float).mean(axis=0)
        image = draw_heat_map(axes, matrix)
        caption(axes, comparison.label(group))
    figure.supxlabel("accuracy on task", size=10)
    figure.supylabel("after training task", size=10)
    figure.colorbar(image, ax=all_axes, shrink=0.7, label="%")
    return Picture("accuracy_matrix", f"{SCENARIO_TITLES[scenario]} accuracy matrices", figure)


def _against(comparison: Comparison, flag: str, score: str) -> Iterator[Picture]:
    lines: dict[str, dict[str, Group]] = {}
    for group in comparison.groups:
        if flag in group.settings and flag in comparison.swept_for(group):
            lines.setdefault(comparison.label(group, [flag]), {})[group.settings[flag]] = group
    if all(len(line) == 1 for line in lines.values()):  # it changed only along with other flags
        return
    values = sorted({value for line in lines.values() for value in line}, key=by_value)
    entries = (comparison.scenarios[0], score), ("timing", "train_seconds")
    figure, both = _line_chart([f"{words(score)} (%)", "training seconds"])
    for axes, entry in zip(both, entries, strict=True):
        for index, (label, line) in enumerate(list(lines.items())[:MOST_LINES]):
            places = [place for place, value in enumerate(values) if value in line]
            means = [Mean.of(line[values[place]].values(*entry)) for place in places]
            _band(axes, places, means, index, label)
        axes.set_xticks(range(len(values)), [value[-20:] or "unset" for value in values])
        axes.set_xlabel(flag)
    both[1].set_ylim(bottom=0)
    _legend(figure)
    yield Picture(f"by_{flag}", f"{words(score).capitalize()} and time against {flag}", figure)
