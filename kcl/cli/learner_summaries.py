"""A learner and its updates, as text for a person."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kcl.display.terminal import percent, print_table
from kcl.errors import first_few, printable
from kcl.learner.report_page import accuracy_text, class_rows
from kcl.learner.results import Erased, Mistake, Report, Scores
from kcl.learner.storage.wording import details

if TYPE_CHECKING:
    from kcl.learner.learner import Learner


def print_report(report: Report, kept: bool) -> None:
    for reason in report.skipped.values():
        print(f"Left out {printable(reason)}")
    conflicts = [" and ".join(conflict) for conflict in report.conflicts]
    if conflicts:
        print(f"Not learned, because their labels conflict: {printable(first_few(conflicts, 3))}")
    if report.already_learned:
        print("The model has learned this data already, so no prediction changes.")
        return
    for kind, names in (("New", report.new_classes), ("Known", report.known_classes)):
        print(f"{kind} classes ({len(names)}): {', '.join(names) or 'none'}")
    known = f", of which {report.known_images} were known" if report.known_images else ""
    print(f"Training images: {report.images}{known}")
    moved = [f"{printable(image)} (was {label})" for image, label in report.relabelled.items()]
    if moved:
        print(f"Moved to another class: {first_few(moved)}")
    if report.removed:
        print(f"Removed ({len(report.removed)}): {printable(first_few(report.removed))}")
    groups = [" and ".join(group[:3]) for group in report.duplicates]
    if groups:
        print(f"Copies and near-copies ({len(groups)} groups): {printable(first_few(groups, 3))}")
    if report.suspects:
        print(f"These look mislabelled: {_listed(report.suspects)}")
    if report.calibration_error is not None:
        print(f"Scores are calibrated, with an error of {report.calibration_error:.3f}.")
    elif kept:
        print("Scores are not calibrated. That needs more photos of each class to score.")
    after = report.after
    if not after.counts:
        return
    print(f"\n{accuracy_text(after)}\n")
    print_table(*class_rows(report))
    _print_unscorable(after)
    moves = [f"{name} {change:+.2f}" for name, change in report.class_changes.items() if change]
    if moves:
        print(f"\nChanges, the worst first: {first_few(moves, 5)}")
    if report.regressions:
        print(f"Right before, and now wrong: {_listed(report.regressions)}")
    pairs = [f"{label} for {other} ({count})" for label, other, count in report.confusions]
    if pairs:
        print(f"Most often taken: {', '.join(pairs[:3])}")


def erasure_text(erased: Erased, is_done: bool) -> str:
    versions = ", ".join(map(str, erased.versions)) or "none"
    lines = [f"Deleted versions: {versions}"]
    if not is_done:
        lines = [f"This would erase {erased.images} images, and delete these versions: {versions}"]
    if erased.files:
        lines.append(
            f"These files are still there, and would come back as new ({len(erased.files)}): "
            + printable(first_few(erased.files))
        )
    return "\n".join(lines)


def _print_unscorable(scores: Scores) -> None:
    if scores.unscorable:
        count = sum(scores.unscorable.values())
        print(f"{count} learned images cannot be scored as unseen ones, and are left out.")


def _listed(mistakes: Sequence[Mistake]) -> str:
    described = [f"{m.image} ({m.label}, taken for {m.predicted})" for m in mistakes]
    return printable(first_few(described, 3))


def print_info(info: dict[str, Any]) -> None:
    format = info["image_format"]
    fixed = "frozen" if info["frozen_backbone"] else "trained"
    print(f"Version: {info['version']}\nMethod: {info['method']}")
    print(
        f"Backbone: {info['backbone']}, {fixed}, at {format['height']} by {format['width']} pixels"
    )
    print(f"Stored images: {info['stored_images']}\nSize: {info['bytes'] / 1e6:.1f} MB\n")
    counts = [
        [name, "-" if count is None else str(count)] for name, count in info["classes"].items()
    ]
    print_table(["Class", "Images learned"], counts)
    print("\nVersions:")
    for version in info["versions"]:
        time = (version["last_change"] or {}).get("time", "")
        print(f"  {version['version']}  {version['bytes'] / 1e6:.1f} MB  {time}")
        for change in version["changes"]:
            print(f"      {change}")


def print_learner(learner: "Learner", method: str, scores: Scores) -> None:
    print(f"Method: {method}\nClasses: {len(learner.class_names)}")
    print(f"Stored images: {learner.stored_images}\n\nHistory:")
    for entry in learner.history:
        print(f"  {entry['time']}  {entry['action']}  {details(entry)}")
    print()
    print_table(
        ["Class", "Accuracy", "Images scored"],
        [
            [name, percent(scores.per_class.get(name)), str(scores.counts.get(name, 0))]
            for name in learner.class_names
        ],
    )
    print(f"\n{accuracy_text(scores)}")
    _print_unscorable(scores)
    pairs = [f"{label} for {other} ({count})" for label, other, count in scores.confusions]
    if pairs:
        print(f"Most often taken: {', '.join(pairs[:3])}")
