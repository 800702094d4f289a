"""Joining the catalogues of two learners."""

from dataclasses import replace

import numpy as np

from kcl.errors import InputError, first_few
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.identity import under_known_ids
from kcl.learner.catalogue.labelling import restated
from kcl.learner.catalogue.origins import numbered
from kcl.learner.catalogue.rows import SET_ASIDE, objects
from kcl.learner.catalogue.statements import Record, Statement, decided, echoed, sightings_in


def joined(ours: Catalogue, other: Catalogue, update: int) -> tuple[Change, np.ndarray]:
    """Returns the change from both's rows to each photo once, and the other's classes' ids."""
    classes, ids = _joined_classes(ours.classes, other.classes)
    theirs = _in_our_terms(other, ours.with_classes(classes), ids, update)
    union = ours.with_classes(classes, theirs.origins) + theirs

    found = ours.find(theirs.rows.digests)
    shared = np.flatnonzero(found >= 0)
    pairs = zip(ours.rows.records[found[shared]], theirs.rows.records[shared], strict=True)
    records = [_joined_record(our, their, classes) for our, their in pairs]
    theirs_stays = _stays(theirs, shared, ours, found[shared])
    once_each = ours.only(~ours.mask(found[shared[theirs_stays]])).with_classes(
        classes, union.origins
    )
    once_each += theirs.only(~theirs.mask(shared[~theirs_stays]))
    after = restated(
        once_each, dict(zip(theirs.rows.digests[shared].tolist(), records, strict=True))
    )
    return Change(union, after).settled(), ids


def _joined_classes(ours: Classes, theirs: Classes) -> tuple[Classes, np.ndarray]:
    """A former name matches too, unless renaming may be what keeps two classes apart."""
    unrecorded = theirs.all_names(theirs.unrecorded) | ours.all_names(ours.unrecorded)
    known = {name: i for name, i in ours.former.items() if name not in unrecorded} | ours.ids
    both = ours.adding([name for name in theirs.ids if name not in known])
    _check_recorded(ours, theirs)
    known |= both.ids
    ids = np.array([known.get(name or "", -1) for name in theirs.names], np.int32)
    former = {name: int(ids[i]) for name, i in theirs.former.items() if name not in known}
    unrecorded_ids = ours.unrecorded | set(ids[list(theirs.unrecorded)].tolist())
    return replace(both, former=former | both.former, unrecorded=unrecorded_ids), ids


def _in_our_terms(other: Catalogue, ours: Catalogue, ids: np.ndarray, update: int) -> Catalogue:
    origins = ours.origins
    sources: dict[int | None, int | None] = {None: None}
    for number, origin in other.origins.items():
        origins, sources[number] = numbered(origins, origin)

    def translated(statement: Statement) -> Statement:
        name = statement.meaning(other.classes)
        return statement._replace(
            name=name and ours.classes.present_name(name),
            renames=len(ours.classes.renames),
            source=sources[statement.source],
            update=update,
        )

    rows = other.rows
    records = [tuple(translated(each) for each in record if each.stands) for record in rows.records]
    return other.edited(
        np.arange(len(other)),
        digests=under_known_ids(rows, ours.rows).digests,
        labels=np.append(ids, SET_ASIDE)[rows.labels],
        records=objects(records),
        updates=update,
    ).with_classes(ours.classes, origins)


def _joined_record(ours: Record, theirs: Record, classes: Classes) -> Record:
    """Their statements are the newer ones, unless they repeat what one of our sources has said."""
    for new in theirs:
        if new.source is None:
            ours = decided(ours, new.name, classes)
            continue
        alike = [each for each in sightings_in(ours) if new.repeats(each, classes)]
        if not alike:
            own = [
                each
                for each in sightings_in(ours)
                if each.source == new.source and each not in theirs
            ]
            ours = (
                *(each._replace(replaced_in=new.update) if each in own else each for each in ours),
                new,
            )
        elif all(each.source != new.source for each in alike):
            ours = echoed(ours, alike[0], new)
    return ours


def _stays(theirs: Catalogue, at: np.ndarray, ours: Catalogue, our_at: np.ndarray) -> np.ndarray:
    """Marks the shared photos of which their row stays: a learned one, or one without features."""
    is_fixed = (theirs.rows.learned & ~theirs.has_features)[at]
    ours_is_fixed = (ours.rows.learned & ~ours.has_features)[our_at]
    counted_twice = (is_fixed & ours_is_fixed).sum()
    if counted_twice:
        raise InputError(
            f"The learners share {counted_twice} images whose features neither of them keeps, "
            "so they would count twice. Unlearn them in one of the two first."
        )
    return is_fixed | (ours.rows.held_out[our_at] & ~theirs.rows.held_out[at])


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
