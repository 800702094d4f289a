"""Joining two learners, which is exact because a closed-form classifier keeps only sums."""

from dataclasses import replace

import numpy as np

from kcl.errors import InputError, first_few
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.classes import Classes
from kcl.learner.fits.likeness import check_alike
from kcl.learner.scoring.calibration import calibrated
from kcl.learner.snapshot import Snapshot


def merged(old: Snapshot, other: Snapshot) -> Snapshot:
    old.fit.require_exact("merge")
    other.fit.require_exact("merge")
    check_alike(old.model, other.model)
    classes, ids = _joined(old.classes, other.classes)
    theirs = other.catalogue.edited(
        np.arange(len(other.catalogue)),
        labels=ids[other.catalogue.rows.labels],
        updates=old.updates + 1,
    )
    union = (old.catalogue + theirs).with_classes(classes)
    once_each = union.only(~union.mask(_second_copies(old.catalogue, theirs)))
    change = Change(union, once_each).settled()
    fit, _ = calibrated(old.fit.merged(other.fit, ids, union).finish(change))

    new = replace(old.with_fit(fit, change), pixel_range=old.pixel_range or other.pixel_range)
    first_new = len(old.classes.names)
    counts = [*other.fit.image_counts.values()]
    return new.after(
        "merge",
        new_classes=[name for name in new.classes.names[first_new:] if name],
        known_classes=[name for name, label in other.classes.ids.items() if ids[label] < first_new],
        images=None if None in counts else sum(filter(None, counts)),
    )


def _joined(ours: Classes, theirs: Classes) -> tuple[Classes, np.ndarray]:
    """Returns the classes of both, and the id among them of each of theirs.

    A former name matches too, unless renaming may be what keeps two classes apart.
    """
    unrecorded = theirs.all_names(theirs.unrecorded) | ours.all_names(ours.unrecorded)
    known = {name: i for name, i in ours.former.items() if name not in unrecorded} | ours.ids
    both = ours.adding([name for name in theirs.ids if name not in known])
    _check_recorded(ours, theirs)
    known |= both.ids
    ids = np.array([known.get(name or "", -1) for name in theirs.names], np.int32)
    former = {name: int(ids[i]) for name, i in theirs.former.items() if name not in known}
    unrecorded_ids = ours.unrecorded | set(ids[list(theirs.unrecorded)].tolist())
    return Classes(both.names, former | both.former, unrecorded_ids), ids


def _second_copies(ours: Catalogue, theirs: Catalogue) -> np.ndarray:
    """Among both's rows, one of the two of each shared image.

    Ours stays, unless theirs came with another label, or is learned where ours is held out.
    """
    found = ours.find(theirs.rows.digests)
    shared = np.flatnonzero(found >= 0)
    our = ours.rows[found[shared]]
    their = theirs.rows[shared]
    moved = (their.came_as != our.came_as) & (their.labels != our.labels)
    theirs_stays = np.where(our.held_out == their.held_out, moved, our.held_out)
    has_features = np.where(
        theirs_stays, ours.has_features[found[shared]], theirs.has_features[shared]
    )
    counted_twice = ~has_features & ~our.held_out & ~their.held_out
    if counted_twice.any():
        raise InputError(
            f"The learners share {counted_twice.sum()} images whose features one of them does "
            "not keep, so they would count twice. Unlearn them in one of the two first."
        )
    return np.where(theirs_stays, found[shared], len(ours) + shared)


def _check_recorded(ours: Classes, theirs: Classes) -> None:
    unsure = [
        repr(name)
        for name, label in theirs.ids.items()
        if name in ours.ids and (ours.ids[name] in ours.unrecorded or label in theirs.unrecorded)
    ]
    if unsure:
        raise InputError(
            f"Both learners know {first_few(unsure)}, and one has no record of the images that it "
            "got in a run or from an earlier kcl, so they may share some. If they do not, rename "
            "those classes in one of them, merge, and then merge the classes."
        )
