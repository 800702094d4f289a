"""An update's report, or some scores, as one HTML page."""

from typing import Any

from kcl.display.pages import render

MOST_SHOWN = 60  # images of each kind


def page(report: Any, verdict: str = "") -> str:
    """Renders a `Report`. The verdict says why the update was not kept."""
    before = report.before.per_class
    after = report.after.per_class
    changes = report.class_changes
    classes = [
        [
            name,
            f"{before[name]:.1f}" if name in changes else "new" * (name in report.new_classes),
            f"{after.get(name, 0):.1f}",
            f"{changes[name]:+.1f}" if name in changes else "",
            report.after.counts.get(name, 0),
        ]
        for name in changes | after
    ]
    return render(
        "update.html", report=report, verdict=verdict, classes=classes, most_shown=MOST_SHOWN
    )


def scores_page(scores: Any) -> str:
    classes = [
        [name, f"{accuracy:.1f}", scores.counts[name]]
        for name, accuracy in scores.per_class.items()
    ]
    return render("evaluation.html", scores=scores, classes=classes, most_shown=MOST_SHOWN)
