"""The limits within which an update is kept."""

from collections.abc import Collection

from kcl.errors import InputError, first_few
from kcl.learner.reports import Report, UpdateRejected
from kcl.options.learner import UpdateOptions

_ROUNDING = 1e-9  # a figure that is exactly at its limit passes


def check_scorable(limits: UpdateOptions, report: Report, scored: Collection[str]) -> None:
    """Before training: a guard must be able to score every class that it watches."""
    of_old = (
        report.old_classes,
        "Give eval_data with images of every old class. With a frozen backbone, a "
        "validation_fraction in every update does as well.",
    )
    of_new = report.new_classes, "Give a validation_fraction, or eval_data with images of them."
    watched = {"max_forgetting": of_old, "max_class_drop": of_old, "min_new_accuracy": of_new}
    for guard, (classes, advice) in watched.items():
        unscored = [repr(name) for name in classes if name not in scored]
        if unscored and getattr(limits, guard) is not None:
            raise InputError(
                f"{guard} cannot be checked: there is nothing to score {first_few(unscored)} on."
                f"\n{advice}"
            )


def enforce(limits: UpdateOptions, report: Report) -> None:
    """Raises `UpdateRejected` for the first limit that the update breaks."""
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
