"""Changes that bring no image. Each returns a new snapshot, and leaves the given one alone."""

from dataclasses import replace

import numpy as np

from kcl.errors import InputError
from kcl.learner import format_1
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.scoring.calibration import calibrated
from kcl.learner.selection import Selection
from kcl.learner.snapshot import Snapshot
from kcl.options.learner import Thresholds
from kcl.pipelines.streams.digests import short_originals, taken_by_digest


def unlearned(selection: Selection) -> Snapshot:
    old = selection.snapshot
    old.fit.require_exact("unlearn")
    originals = None
    if selection.images is not None and not old.catalogue.rows.originals[selection.rows].all():
        originals = short_originals(selection.images)
    change = Change.none(old.catalogue).unlearning(selection.rows, originals).settled()
    return old.changed(change, selection.images).after(
        "unlearn", images=len(selection.rows), emptied_classes=change.emptied_classes
    )


def relabelled(selection: Selection, name: str) -> Snapshot:
    """Moves rows. The name under which each came stays, so that the same data cannot undo this."""
    old = selection.snapshot
    old.fit.require_exact("relabel")
    catalogue = old.catalogue
    is_new = name not in old.classes.ids_by_any_name
    classes = old.classes.adding([name]) if is_new else old.classes
    label = classes.ids_by_any_name[name]
    rows = catalogue.rows
    digests = np.unique(rows.digests[selection.rows[rows.labels[selection.rows] != label]])
    if not len(digests):
        return old

    moving = catalogue.only(catalogue.mask(catalogue.find(digests)))
    bare = moving.rows[~moving.has_features]
    if selection.images is not None and len(bare):
        embedded = old.fit.catalogued(bare, taken_by_digest(selection.images, bare.digests))
        moving = moving.only(moving.has_features) + embedded
    staying = catalogue.only(~np.isin(rows.digests, digests)).with_classes(classes)
    change = Change(catalogue, staying + _in_class(moving, label, is_new)).settled()
    return old.changed(change, selection.images).after(
        "relabel",
        images=len(digests),
        to=classes.names[label],
        emptied_classes=change.emptied_classes,
    )


def _in_class(moving: Catalogue, label: int, is_new: bool) -> Catalogue:
    """A new class needs something to learn from, even if all of its images were held out."""
    held_out = moving.rows.held_out
    if is_new and held_out.all():
        held_out = ~moving.has_features
    return moving.edited(np.arange(len(moving)), labels=label, held_out=held_out)


def without_class(old: Snapshot, label: int) -> Snapshot:
    name = old.classes.name_of(label)
    if len(old.classes.ids) == 1:
        raise InputError(f"{name!r} is the only class. Delete the learner instead.")
    members = np.flatnonzero(old.catalogue.rows.labels == label)
    change = Change.none(old.catalogue).erasing(members, forgotten=[label])
    return old.changed(change).after("forget", name=name, id=label)


def renamed(old: Snapshot, label: int, name: str) -> Snapshot:
    fit = old.fit.having(old.catalogue.with_classes(old.classes.renaming(label, name)))
    return replace(old, fit=fit).after("rename", name=old.classes.names[label], to=name)


def with_classes_merged(old: Snapshot, label: int, into: int) -> Snapshot:
    old.fit.require_exact("merge_classes")
    members = np.flatnonzero(old.catalogue.rows.labels == label)
    catalogue = old.catalogue.edited(members, labels=into)
    catalogue = catalogue.with_classes(old.classes.merging(label, into))
    ids = np.arange(len(old.classes.names), dtype=np.int32)
    ids[label] = into
    fit, _ = calibrated(old.fit.relabelled(ids, catalogue).finish(Change.none(catalogue)))
    new = replace(old, fit=fit, history=format_1.under_new_ids(old.history, ids))
    return new.after("merge_classes", name=old.classes.names[label], to=old.classes.names[into])


def with_thresholds(old: Snapshot, thresholds: Thresholds) -> Snapshot:
    asks_for_precision = thresholds.precision not in (None, old.thresholds.precision)
    if asks_for_precision and not len(old.fit.calibration.scores):
        raise InputError(
            "A precision needs calibrated scores, and this learner has no images to score itself "
            "on. Teach it two classes or more, with a validation_fraction or eval_data if its "
            "method takes gradient steps."
        )
    return replace(old, thresholds=thresholds).after("set_thresholds", **vars(thresholds))
