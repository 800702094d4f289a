"""Joining two learners, which is exact because a closed-form classifier keeps only sums."""

from dataclasses import replace

from kcl.learner.catalogue.joining import joined
from kcl.learner.fits.likeness import check_alike
from kcl.learner.scoring.calibration import calibrated
from kcl.learner.snapshot import Snapshot


def merged(old: Snapshot, other: Snapshot) -> Snapshot:
    old.fit.require_exact("merge")
    other.fit.require_exact("merge")
    check_alike(old.model, other.model)
    change, ids = joined(old.catalogue, other.catalogue, update=old.updates + 1)
    fit = calibrated(old.fit.merged(other.fit, ids, change.before).finish(change))

    new = replace(old.with_fit(fit, change), pixel_range=old.pixel_range or other.pixel_range)
    first_new = len(old.classes.names)
    counts = [*other.fit.image_counts.values()]
    return new.after(
        "merge",
        new_classes=[name for name in new.classes.names[first_new:] if name],
        known_classes=[name for name, label in other.classes.ids.items() if ids[label] < first_new],
        images=None if None in counts else sum(filter(None, counts)),
    )
