"""Changes that bring no image. Each returns a new snapshot, and leaves the given one alone."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kcl.errors import InputError
from kcl.learner import format_1
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.labelling import restated
from kcl.learner.catalogue.statements import class_of, decided, is_removed
from kcl.learner.scoring.calibration import calibrated
from kcl.learner.selection import Selection
from kcl.learner.snapshot import Snapshot
from kcl.options.learner import Thresholds
from kcl.pipelines.sources import Source


def decided_on(selection: Selection, name: str | None) -> Snapshot:
    """Moves photos to a class or, without a name, removes them."""
    old = selection.snapshot
    selection.require_known([old.catalogue])
    name = name and old.classes.present_name(name)
    rows = old.catalogue.rows[selection.rows_in(old.catalogue)]
    return with_decisions(old, dict.fromkeys(rows.digests.tolist(), name), selection.images)


def with_decisions(
    old: Snapshot, decisions: Mapping[int, str | None], images: Source | None = None
) -> Snapshot:
    """Takes a class, or None to remove it, for each photo by its id. It fits again only once."""
    catalogue = old.catalogue
    at = catalogue.find(np.fromiter(decisions, np.uint64, len(decisions)))
    if catalogue.rows.learned[at].any() or any(decisions.values()):
        old.fit.require_exact("relabel" if any(decisions.values()) else "remove")
    records = {
        digest: decided(record, name, old.classes)
        for (digest, name), record in zip(
            decisions.items(), catalogue.rows.records[at], strict=True
        )
        if (class_of(record, old.classes) != name if name else not is_removed(record))
    }
    if not records:
        return old
    after = restated(catalogue, records)
    moved = after.holding(np.fromiter(records, np.uint64, len(records)))
    if images is not None:
        after = old.fit.with_features(after, moved[after.rows.labels[moved] >= 0], images)
    change = Change(catalogue, after).settled()
    new = old.changed(change, images)
    counts = Counter(decisions[digest] for digest in records)
    for number, (name, count) in enumerate(counts.items(), 1):
        emptied = change.emptied_classes if number == len(counts) else []
        details = {"to": name} if name else {}
        new = new.after(
            "relabel" if name else "remove", images=count, **details, emptied_classes=emptied
        )
    return new


def renamed(old: Snapshot, label: int, name: str) -> Snapshot:
    fit = old.fit.having(old.catalogue.with_classes(old.classes.renaming(label, name)))
    return replace(old, fit=fit).after("rename", name=old.classes.names[label], to=name)


def with_classes_merged(old: Snapshot, label: int, into: int) -> Snapshot:
    old.fit.require_exact("merge_classes")
    members = np.flatnonzero(old.catalogue.rows.labels == label)
    catalogue = old.catalogue.edited(members, labels=into)
    catalogue = catalogue.with_classes(old.classes.merging(label, into))
    change = Change.none(catalogue).settled()  # a conflict between the two has ended
    ids = np.arange(len(old.classes.names), dtype=np.int32)
    ids[label] = into
    fit = calibrated(old.fit.relabelled(ids, catalogue).finish(change))
    new = replace(old.with_fit(fit, change), history=format_1.under_new_ids(old.history, ids))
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
