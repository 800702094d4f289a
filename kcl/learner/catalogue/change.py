"""The difference between two catalogues, which a fit follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcl.errors import InputError
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.pipelines.sources import rank_among_equals


@dataclass(frozen=True)
class Erasure:
    """What was deleted for good, so that older versions and feature caches lose it too."""

    digests: np.ndarray
    originals: np.ndarray  # the digests of what they were made from: pixels, and files
    classes: frozenset[str]  # of those images, under every name that they have had
    forgotten: frozenset[str]  # those of them that were to go as a whole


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

    def erasing(
        self, at: np.ndarray, originals: np.ndarray | None = None, forgotten: Sequence[int] = ()
    ) -> "Change":
        """Deletes rows for good. Give `originals` where the rows do not know theirs."""
        catalogue = self.after
        if not (len(at) or forgotten):
            return self
        rows = catalogue.rows[at]
        erasure = Erasure(
            digests=rows.digests,
            originals=np.append(rows.originals if originals is None else originals, rows.files),
            classes=catalogue.classes.all_names(rows.labels.tolist()),
            forgotten=catalogue.classes.all_names(forgotten),
        )
        after = catalogue.only(~catalogue.mask(at))
        after = after.with_classes(after.classes.without(forgotten))
        return Change(self.before, after, (*self.erasures, erasure))

    def unlearning(self, at: np.ndarray, originals: np.ndarray | None = None) -> "Change":
        if self.after.rows.shaped_features[at].any():
            raise InputError(
                "These images came with the update that trained the backbone or its adapter, or "
                "gave the patch filters. Their mark on the features cannot be taken out. Teach a "
                "new learner without them."
            )
        return self.erasing(at, originals)

    def settled(self) -> "Change":
        """Removes the classes that have no learned image left."""
        labels = self.after.classes.labels
        emptied = labels[self.after.learned_sizes()[labels] == 0]
        if len(emptied) == len(labels):
            raise InputError("That is all that the learner knows. Delete the learner instead.")
        change = self.erasing(np.flatnonzero(np.isin(self.after.rows.labels, emptied)))
        after = change.after
        return change.to(after.with_classes(after.classes.without(emptied.tolist())))


def _learned_only_in(catalogue: Catalogue, other: Catalogue) -> Catalogue:
    """Compares only the pages that the two do not share."""
    shared = {*catalogue.pages} & {*other.pages}
    ours, theirs = (
        Catalogue(page for page in each.pages if page not in shared) for each in (catalogue, other)
    )
    learned = ~ours.rows.held_out
    of_both = np.append(_identities(ours)[learned], _identities(theirs)[~theirs.rows.held_out])
    _, kinds = np.unique(of_both, return_inverse=True)
    our_kinds, their_kinds = np.split(kinds, [learned.sum()])
    # Format 2 may hold a row twice, so equal rows are counted off against each other.
    matched = np.bincount(their_kinds, minlength=len(kinds))[our_kinds]
    learned[learned] = rank_among_equals(our_kinds) >= matched
    return ours.only(learned)


def _identities(catalogue: Catalogue) -> np.ndarray:
    rows = catalogue.rows
    return rows.digests ^ (rows.labels.astype(np.uint64) << 1 | catalogue.has_features)
