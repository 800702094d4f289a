"""The limits within which an update is kept."""

from collections.abc import Collection

from kcl.errors import InputError, first_few
from kcl.learner.results import Report, UpdateRejected
from kcl.options.learner import UpdateOptions

_ROUNDING = 1e-9  # a figure that is exactly at its limit passes

_OF_OLD = (
    "Give eval_data with images of every old class. A closed-form method needs none for a class "
    "of which it keeps the features of two different images."
)
_OF_NEW = "Give two different images of each, and a validation_fraction or eval_data if it trains."


def check_scorable(limits: UpdateOptions, report: Report, scorable: Collection[str]) -> None:
    """A guard must be able to score every class that it watches."""
    watched = {
        "max_forgetting": (report.old_classes, _OF_OLD),
        "max_class_drop": (report.old_classes, _OF_OLD),
        "min_new_accuracy": (report.new_classes, _OF_NEW),
    }
    for guard, (classes, advice) in watched.items():
        unscored = [repr(name) for name in classes if name not in scorable]
        if unscored and getattr(limits, guard) is not None:
            raise InputError(
                f"{guard} cannot be checked: there is nothing to score {first_few(unscored)} on."
                f"\n{advice}"
            )


def enforce(limits: UpdateOptions, report: Report) -> None:
    """Raises `UpdateRejected` for the first limit that the update breaks."""
    new = report.after.per_class.keys() & report.new_classes
    check_scorable(limits, report, new | report.class_changes.keys())
    if limits.max_forgetting is not None:
        _check_forgetting(report, limits.max_forgetting)
    if limits.max_class_drop is not None:
        _check_old_classes(report, limits.max_class_drop)
    if limits.min_new_accuracy is not None:
        _check_new_classes(report, limits.min_new_accuracy)


def _check_forgetting(report: Report, most: float) -> None:
    if (report.forgetting or 0) > most + _ROUNDING:
        raise UpdateRejected(report, most)


def _check_old_classes(report: Report, most: float) -> None:
    fallen = [
        f"{name!r} would lose {-change:.2f} points"
        for name, change in report.class_changes.items()
        if -change > most + _ROUNDING
    ]
    if fallen:
        raise UpdateRejected(report, most, first_few(fallen, 3))


def _check_new_classes(report: Report, least: float) -> None:
    accuracies = report.after.per_class
    weak = [
        f"{name!r} would score {accuracies[name]:.2f}%"
        for name in report.new_classes
        if accuracies[name] < least - _ROUNDING
    ]
    if weak:
        raise UpdateRejected(report, least, first_few(weak, 3))
