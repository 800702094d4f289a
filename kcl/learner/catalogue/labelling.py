"""Giving rows the labels that follow from what has been said about them."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.rows import SET_ASIDE, objects
from kcl.learner.catalogue.statements import Record, Statement, class_of, sightings_in

Records = Mapping[int, Record]  # by the photos' ids


def restated(catalogue: Catalogue, records: Records, order: Sequence[str] = ()) -> Catalogue:
    """Gives photos new records. One that no source has goes, and new classes come in `order`."""
    if not records:
        return catalogue
    at = catalogue.holding(np.fromiter(records, np.uint64, len(records)))
    rows = catalogue.rows[at]
    new_records = [records[digest] for digest in rows.digests.tolist()]
    classes = catalogue.classes
    class_now = functools.cache(functools.partial(class_of, classes=classes))
    names = [*map(class_now, new_records)]

    # A new class needs a photo to learn from, even if all that move to it were held out.
    held_out = rows.held_out.copy()
    taught = {None, *classes.ids, *objects(names)[~held_out]}
    for row in np.flatnonzero(held_out).tolist():
        earlier = rows.records[row]
        if names[row] not in taught and earlier and class_now(earlier) != names[row]:
            held_out[row] = False

    ranks = {name: rank for rank, name in enumerate(order)}
    new_names = {*objects(names)[~held_out]} - {None, *classes.ids}
    classes = classes.adding(sorted(new_names, key=lambda name: (ranks.get(name, -1), name)))
    labels = np.array([classes.ids.get(name or "", SET_ASIDE) for name in names], np.int32)
    gone = rows.digests[[not sightings_in(record) for record in new_records]]
    edited = catalogue.edited(at, records=objects(new_records), labels=labels, held_out=held_out)
    if len(gone):
        edited = edited.only(~np.isin(edited.rows.digests, gone))
    return edited.with_classes(classes)


def reconsidered(catalogue: Catalogue) -> Catalogue:
    """Takes back what was set aside for a class that has come, or in a conflict that has ended."""
    aside = catalogue.rows[len(catalogue.in_use) :]
    classes = catalogue.classes
    # Without its features, a photo can be learned only when its image comes again.
    usable = aside[aside.held_out | catalogue.has_features[len(catalogue.in_use) :]]
    returning = {
        digest: record
        for digest, record in zip(usable.digests.tolist(), usable.records, strict=True)
        if class_of(record, classes) in classes.ids
    }
    return restated(catalogue, returning)


def sole_sightings(labels: np.ndarray, classes: Classes, source: int) -> np.ndarray:
    """Returns the records of photos that one source has shown under these labels."""
    renames = len(classes.renames)
    return objects([(Statement(name, renames, source, name),) for name in classes.names])[labels]
