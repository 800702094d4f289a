"""The limits within which an update is kept."""

from collections.abc import Collection

from kcl.errors import InputError, first_few
from kcl.learner.reports import Report, UpdateRejected
from kcl.options.learner import UpdateOptions

_ROUNDING = 1e-9  # a figure that is exactly at its limit passes


def check_scorable(update_options: UpdateOptions, report: Report, scored: Collection[str]) -> None:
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
        if unscored and getattr(update_options, guard) is not None:
            raise InputError(
                f"{guard} cannot be checked: there is nothing to score {first_few(unscored)} on."
                f"\n{advice}"
            )


def enforce(update_options: UpdateOptions, report: Report) -> None:
    if (
        update_options.max_forgetting is not None
        and (report.forgetting or 0) > update_options.max_forgetting + _ROUNDING
    ):
        raise UpdateRejected(report, update_options.max_forgetting)
    most = update_options.max_class_drop
    if most is not None:
        changes = report.class_changes.items()
        fallen = [f"{n!r} would lose {-c:.2f} points" for n, c in changes if -c > most + _ROUNDING]
        if fallen:
            raise UpdateRejected(report, most, first_few(fallen, 3))
    least = update_options.min_new_accuracy
    if least is not None:
        scores = [(name, report.after.per_class[name]) for name in report.new_classes]
        weak = [f"{n!r} would score {s:.2f}%" for n, s in scores if s < least - _ROUNDING]
        if weak:
            raise UpdateRejected(report, least, first_few(weak, 3))
