"""What an experiment gives back, and how a notebook shows it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kcl.display.pages import render
from kcl.experiments.reports import formats
from kcl.experiments.reports.comparisons import StoredRun, compare
from kcl.experiments.reports.tables import scores_of_run
from kcl.learner.learner import Learner
from kcl.options.methods import SCENARIOS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Figures(list["Figure"]):
    """A list that a notebook shows as pictures."""

    def _repr_html_(self) -> str:
        charts = [(figure.get_label(), formats.png(figure)) for figure in self]
        return render("charts.html", charts=charts)


class Result:
    """A finished experiment. Printed, or as the value of a notebook's cell, it is a table.

    Attributes:
        scores: For each of `class_il`, `task_il` and `domain_il` that applies, its scores in
            percent, such as `average_accuracy`, `forgetting` and `accuracy_matrix`.
        settings: The value of every experimental option.
        cost: `stored_bytes`, `forward_passes` and `backward_passes`.
        learner: The trained `kcl.Learner`.
    """

    def __init__(self, results: dict[str, Any], learner: Learner) -> None:
        self._results = results
        self.learner = learner
        self.scores = {name: results[name] for name in SCENARIOS if name in results}
        self.settings = json.loads(json.dumps(results["settings"]))  # as a run directory has them
        self.cost = results.get("cost", {})

    def plot(self) -> list["Figure"]:
        """Draws accuracy and forgetting by task, the accuracy matrix and any anytime curve.

        Returns:
            Matplotlib figures. A notebook shows them; elsewhere, call each one's `savefig`.
        """
        from kcl.experiments.reports.figures import curves_of

        [comparison] = compare([StoredRun(Path(), self._results)])
        pictures = list(curves_of(comparison, comparison.accuracy))
        for picture in pictures:
            picture.figure.set_label(picture.title)
        return Figures(picture.figure for picture in pictures)

    def __repr__(self) -> str:
        return formats.plain(scores_of_run(self._results))

    def _repr_html_(self) -> str:
        return formats.html(scores_of_run(self._results))
