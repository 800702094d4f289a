"""Requests for deletion. They also reach what only the older versions of a folder hold."""

from collections.abc import Callable, Iterable

import numpy as np

from kcl.errors import InputError
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.identity import find_photos
from kcl.learner.catalogue.labelling import restated
from kcl.learner.catalogue.rows import Rows
from kcl.learner.catalogue.statements import sightings_in, without_update
from kcl.learner.history import History
from kcl.learner.selection import Selection
from kcl.learner.snapshot import Snapshot
from kcl.pipelines.datasets.names import normalize

Older = Callable[[], Iterable[tuple[Catalogue, History]]]  # it reads the folder's versions


def unlearned(selection: Selection, older: Older) -> Snapshot:
    old = selection.snapshot
    old.fit.require_exact("unlearn")
    is_settled_by_ids = selection.images is None and not selection.lost_paths
    is_settled_by_ids &= bool((find_photos(old.catalogue.rows, selection.photos) >= 0).all())
    catalogues = [] if is_settled_by_ids else [catalogue for catalogue, _ in older()]
    selection.require_known([old.catalogue, *catalogues])
    at = selection.rows_in(old.catalogue, also_by_path=True)
    elsewhere = [each.rows[selection.rows_in(each, also_by_path=True)] for each in catalogues]
    # The images themselves have digests that the rows of an earlier kcl lack.
    given = selection.photos[np.isin(selection.photos.digests, old.catalogue.rows.digests[at])]
    change = _erasing(Change.none(old.catalogue), at, [given, *elsewhere])
    return _recorded(old.changed(change, selection.images), change)


def without_update_number(old: Snapshot, update: int, older: Older) -> Snapshot:
    """Erases the photos that an update brought, and takes back what it said about others."""
    old.fit.require_exact("unlearn")
    if update not in range(1, old.updates + 1) or isinstance(update, bool):
        raise InputError(f"There is no update {update!r}. They count from 1 to {old.updates}.")
    entries = [entry for entry in old.history if entry.get("update") == update]
    elsewhere = [
        catalogue.rows[catalogue.rows.updates == update]
        for catalogue, history in older()
        if entries and entries[0] in history
    ]
    rows = old.catalogue.rows
    others = rows[rows.updates != update]
    records = {
        digest: without_update(record, update)
        for digest, record in zip(others.digests.tolist(), others.records, strict=True)
        if any(update in (each.update, each.replaced_in) for each in record)
    }
    if not (len(others) < len(rows) or records or any(map(len, elsewhere))):
        raise InputError(
            f"The learner has no row of update {update}. Its images have gone, or came under an "
            "earlier kcl. In the last case, give the images themselves."
        )
    after = restated(old.catalogue, records)
    at = np.flatnonzero(after.rows.updates == update)
    change = _erasing(Change(old.catalogue, after), at, elsewhere)
    return _recorded(old.changed(change), change)


def _erasing(change: Change, at: np.ndarray, elsewhere: list[Rows]) -> Change:
    if change.after.rows.shaped_features[at].any():
        raise InputError(
            "These images came with the update that trained the backbone or its adapter, or "
            "gave the patch filters. Their mark on the features cannot be taken out. Teach a "
            "new learner without them."
        )
    return change.erasing(at, Rows.join(elsewhere)).settled()


def _recorded(new: Snapshot, change: Change) -> Snapshot:
    [erasure] = change.erasures
    images = len(erasure.lost_from(change.after))
    return new.after("unlearn", images=images, emptied_classes=change.emptied_classes)


def without_class(old: Snapshot, name: str, older: Older) -> Snapshot:
    name = normalize(name)
    holding = [catalogue for catalogue, _ in older() if name in catalogue.classes.ids_by_any_name]
    is_only_in_older = any(name in each.classes.ids for each in holding)
    is_only_in_older &= name not in old.classes.ids_by_any_name
    label = None if is_only_in_older else old.classes.id_of(name)
    if list(old.classes.ids) == [name]:
        raise InputError(f"{name!r} is the only class. Delete the learner instead.")
    elsewhere = [each.rows[_members(each, each.classes.present_name(name))] for each in holding]
    change = Change.none(old.catalogue).erasing(
        _members(old.catalogue, name), Rows.join(elsewhere), forgotten=[name]
    )
    return old.changed(change).after("forget", name=name, id=label)


def _members(catalogue: Catalogue, name: str) -> np.ndarray:
    """Finds a class's rows, and the rows that are set aside although a source has them in it."""
    classes = catalogue.classes
    aside = [
        row
        for row in range(len(catalogue.in_use), len(catalogue))
        if any(each.meaning(classes) == name for each in sightings_in(catalogue.rows.records[row]))
    ]
    in_use = np.flatnonzero(catalogue.in_use.rows.labels == classes.ids.get(name, -1))
    return np.append(in_use, aside).astype(int)
