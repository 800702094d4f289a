"""The difference between two catalogues, which a fit follows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcl.errors import InputError
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.identity import find_photos
from kcl.learner.catalogue.labelling import reconsidered
from kcl.learner.catalogue.rows import SET_ASIDE, Rows
from kcl.pipelines.sources import rank_among_equals


@dataclass(frozen=True)
class Erasure:
    """What was deleted for good, so that older versions and feature caches lose it too."""

    rows: Rows
    classes: frozenset[str]  # of those images, under every name that they have had
    forgotten: frozenset[str]  # those of them that were to go as a whole

    def lost_from(self, catalogue: Catalogue) -> Rows:
        """Returns each of its photos once, unless the catalogue has it. It may have come again."""
        rows = self.rows[np.unique(self.rows.digests, return_index=True)[1]]
        return rows[find_photos(catalogue.rows, rows) < 0]

    def digests_in_caches(self) -> np.ndarray:
        rows = self.rows
        return np.setdiff1d(
            np.concatenate([rows.fitted, rows.originals, rows.pixels, rows.files]), [np.uint64(0)]
        )


@dataclass(frozen=True, eq=False)
class Change:
    """A row that moves to another class is both `removed` and `added`."""

    before: Catalogue
    after: Catalogue
    erasures: tuple[Erasure, ...] = ()

    @classmethod
    def none(cls, catalogue: Catalogue) -> "Change":
        return cls(before=catalogue, after=catalogue)

    @cached_property
    def added(self) -> Catalogue:
        """The rows that are learned now, and were not learned so before."""
        return _learned_only_in(self.after, self.before)

    @cached_property
    def removed(self) -> Catalogue:
        """The rows that were learned, and are no longer learned so."""
        return _learned_only_in(self.before, self.after)

    @property
    def emptied_classes(self) -> list[str]:
        names = self.after.classes.names
        return [name for name, label in self.before.classes.ids.items() if names[label] is None]

    @property
    def forgotten(self) -> list[int]:
        ids = self.before.classes.ids
        return [ids[name] for each in self.erasures for name in each.forgotten & ids.keys()]

    def to(self, after: Catalogue) -> "Change":
        return replace(self, after=after)

    def erasing(self, at: np.ndarray, elsewhere: Rows, forgotten: Collection[str] = ()) -> "Change":
        """Deletes rows and classes for good, and with them what only older versions hold."""
        catalogue = self.after
        classes = catalogue.classes
        labels = [classes.ids[name] for name in forgotten if name in classes.ids]
        erasure = Erasure(
            rows=Rows.join([catalogue.rows[at], elsewhere]),
            classes=classes.all_names(catalogue.rows.labels[at].tolist()),
            forgotten=classes.all_names(labels) | {*forgotten},
        )
        after = catalogue.only(~catalogue.mask(at))
        in_use = {each.source for record in after.rows.records for each in record}
        origins = {number: origin for number, origin in after.origins.items() if number in in_use}
        after = after.with_classes(classes.without(labels), origins)
        return Change(self.before, after, (*self.erasures, erasure))

    def settled(self) -> "Change":
        """Removes the classes that have no learned photo left, and sets their others aside."""
        after = reconsidered(self.after)
        labels = after.classes.labels
        emptied = labels[after.learned_sizes()[labels] == 0]
        if len(emptied) == len(labels):
            raise InputError("That is all that the learner knows. Delete the learner instead.")
        if not len(emptied):
            return self.to(after)
        after = after.edited(np.flatnonzero(np.isin(after.rows.labels, emptied)), labels=SET_ASIDE)
        return self.to(after.with_classes(after.classes.without(emptied.tolist())))


def _learned_only_in(catalogue: Catalogue, other: Catalogue) -> Catalogue:
    """Compares only the pages that the two do not share."""
    shared = {*catalogue.pages} & {*other.pages}
    ours, theirs = (
        Catalogue(page for page in each.pages if page not in shared) for each in (catalogue, other)
    )
    learned = ours.rows.learned
    of_both = np.append(_identities(ours)[learned], _identities(theirs)[theirs.rows.learned])
    _, kinds = np.unique(of_both, return_inverse=True)
    our_kinds, their_kinds = np.split(kinds, [learned.sum()])
    # Format 2 may hold a row twice, so equal rows are counted off against each other.
    matched = np.bincount(their_kinds, minlength=len(kinds))[our_kinds]
    learned[learned] = rank_among_equals(our_kinds) >= matched
    return ours.only(learned)


def _identities(catalogue: Catalogue) -> np.ndarray:
    rows = catalogue.rows
    return rows.digests ^ (rows.labels.astype(np.uint64) << 1 | catalogue.has_features)
