"""A learner and its updates, as text for a person."""

from typing import TYPE_CHECKING, Any

from kcl.cli.tables import percent, print_table
from kcl.pipelines.errors import first_few
from kcl.production.reports import Report, Scores

if TYPE_CHECKING:
    from kcl.production.learner import Learner


def print_report(report: Report, kept: bool) -> None:
    if report.already_learned:
        print("The model has learned this data already, so nothing changes.")
        return
    for kind, names in (("New", report.new_classes), ("Known", report.known_classes)):
        print(f"{kind} classes ({len(names)}): {', '.join(names) or 'none'}")
    known = f", of which {report.known_images} were known" if report.known_images else ""
    print(f"Training images: {report.images}{known}")
    if moved := [f"{image} (was {label})" for image, label in report.relabelled.items()]:
        print(f"Learned before under another label: {first_few(moved)}")
    if report.calibration_error is not None:
        print(f"Scores are calibrated, with an error of {report.calibration_error:.3f}.")
    elif kept:
        print("Scores are not calibrated. That needs validation images, of old classes too.")
    before, after = report.before, report.after
    if not after.counts:
        return
    groups = {"old": report.old_classes, "new": report.new_classes}
    rows = [
        [
            name,
            kind,
            percent(before.per_class.get(name)),
            percent(after.per_class.get(name)),
            str(after.counts.get(name, 0)),
        ]
        for kind, names in groups.items()
        for name in names
    ]
    means = [
        ["Mean", kind, percent(before.mean_over(names)), percent(after.mean_over(names)), ""]
        for kind, names in groups.items()
        if names
    ]
    print()
    print_table(["Accuracy in percent", "", "Before", "After", "Images"], [*rows, [], *means])


def print_learner(learner: "Learner", method: str, scores: Scores) -> None:
    print(f"Method: {method}\nClasses: {len(learner.class_names)}")
    print(f"Stored images: {learner.stored_images}\n\nHistory:")
    for entry in learner.history:
        print(f"  {entry['time']}  {entry['action']}  {_details(entry)}")
    print()
    print_table(
        ["Class", "Accuracy", "Images scored"],
        [
            [name, percent(scores.per_class.get(name)), str(scores.counts.get(name, 0))]
            for name in learner.class_names
        ],
    )
    if scores.counts:
        print(f"\nAccuracy over {sum(scores.counts.values())} images: {percent(scores.accuracy)}")


def _details(entry: dict[str, Any]) -> str:
    if "name" in entry:
        return entry["name"] + (f" to {entry['to']}" if "to" in entry else "")
    parts = [f"{entry['images']} images"]
    parts += [
        f"{kind}: {first_few(entry[f'{kind}_classes'])}"
        for kind in ("new", "known")
        if entry[f"{kind}_classes"]
    ]
    if "agreement" in entry:
        parts.append(f"agrees with the original on {entry['agreement']:.1f}%")
    return "; ".join(parts)
