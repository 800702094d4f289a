"""An update's report, or some scores, for people."""

from statistics import fmean
from typing import Any

from kcl.display.pages import render

MOST_SHOWN = 60  # images of each kind


def accuracy_text(scores: Any) -> str:
    if scores.accuracy is None:
        return "Too many classes have too few separate photos for a mean accuracy."
    low, high = scores.interval
    return (
        f"Accuracy, as the mean over classes: {scores.accuracy:.1f}% (likely {low:.0f} to "
        f"{high:.0f}), on {sum(scores.counts.values())} images that count as unseen."
    )


def class_rows(report: Any) -> tuple[list[str], list[list[str]]]:
    """Tabulates a `Report`. Before, after and the change are of the same images, so they add up."""
    before = {name: round(value, 1) for name, value in report.before.per_class.items()}
    retained = {name: round(value, 1) for name, value in report.retained.per_class.items()}
    after = report.after
    rows = [
        [name, "old", *_change(before[name], retained[name]), str(report.before.counts[name])]
        for name in report.class_changes
    ]
    others = [name for name in after.per_class if name not in before]
    for name in others:
        kind = "new" if name in report.new_classes else "old"
        rows.append([name, kind, "", f"{after.per_class[name]:.1f}", "", str(after.counts[name])])
    if before:
        means = (round(fmean(each.values()), 1) for each in (before, retained))
        rows.append(["Mean", "old", *_change(*means), ""])
    if report.new_accuracy is not None:
        rows.append(["Mean", "new", "", f"{report.new_accuracy:.1f}", "", ""])
    return ["Accuracy in percent", "", "Before", "After", "Change", "Images"], rows


def _change(before: float, after: float) -> list[str]:
    return [f"{before:.1f}", f"{after:.1f}", f"{after - before:+.1f}"]


def page(report: Any, verdict: str = "", title: str = "kcl update") -> str:
    """Renders a `Report`. The verdict says why the update was not kept."""
    headings, classes = class_rows(report)
    return render(
        "update.html",
        title=title,
        report=report,
        verdict=verdict,
        summary=accuracy_text(report.after),
        headings=headings,
        classes=classes,
        most_shown=MOST_SHOWN,
    )


def scores_page(scores: Any) -> str:
    classes = [
        [name, f"{accuracy:.1f}", scores.counts[name]]
        for name, accuracy in scores.per_class.items()
    ]
    summary = accuracy_text(scores)
    return render(
        "evaluation.html", scores=scores, summary=summary, classes=classes, most_shown=MOST_SHOWN
    )
