"""Scoring images as if neither they nor their near-copies had been learned."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kcl.classifiers.novelty import Novelty
from kcl.learner.catalogue import near_copies
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.rows import Images, Rows, objects
from kcl.pipelines.sources import rows_by_value

_VALUES_AT_ONCE = 2**19
_ROWS_AT_ONCE = 128

Scored = Iterator[tuple[np.ndarray, np.ndarray]]  # which images, and a column for each class


class Groups(NamedTuple):
    """Groups of one size. Each has some images, and the rows of one class to leave out for them."""

    images: np.ndarray  # (groups, images of a group)
    rows: np.ndarray  # (groups, rows of a group), among the searched ones
    labels: np.ndarray


class LeftOut:
    """The rows to leave out for each image. One that is in no group and not `unseen` has none."""

    def __init__(self, catalogue: Catalogue, images: Images, trained: bool) -> None:
        self.images = images
        self.classes = catalogue.classes
        own = catalogue.find(images.digests)
        known = np.flatnonzero(own >= 0)
        learned = known[~catalogue.rows.held_out[own[known]]]
        with_row = learned[catalogue.has_features[own[learned]]]
        own_labels = images.labels.copy()
        own_labels[known] = catalogue.rows.labels[own[known]]

        searched = _searched(catalogue, own[with_row])
        self.rows = catalogue.rows[searched]
        self.features = catalogue.features(searched)
        linked = near_copies.near(catalogue, images.features, own_labels, searched, trained)
        own_columns = np.searchsorted(self.rows.digests, images.digests[with_row])
        linked += near_copies.links(with_row, own_columns, shape=linked.shape)

        if self.rows.groups.any():
            linked += _same_group(catalogue, own, own_labels, self.rows)

        # Images whose first near-copy is the same are a group, and leave out all that any has.
        firsts = near_copies.first_columns(linked)
        firsts[np.setdiff1d(learned, with_row)] = -2  # learned, but without a row to leave out
        self.unseen = np.flatnonzero(firsts == -1)
        grouped = np.flatnonzero(firsts >= 0)
        leaders, numbers = np.unique(firsts[grouped], return_inverse=True)
        self.members = near_copies.links(numbers, grouped, shape=(len(leaders), len(images)))
        self.leaving = self.members @ linked
        self.labels = self.rows.labels[leaders]
        self.sizes = catalogue.learned_sizes()
        self._leaves_some = np.diff(self.leaving.indptr) < self.sizes[self.labels]

    def groups_of(self, removable: np.ndarray) -> np.ndarray:
        """Returns the groups that leave out only rows which the mask marks, and no whole class."""
        return np.flatnonzero(self._leaves_some & ~(self.leaving @ ~removable))

    def distances(self, novelty: Novelty) -> Scored:
        for part in in_parts(self.unseen):
            yield part, novelty.distances(self.images.features[part])
        for groups in self.of_one_size(np.flatnonzero(self._leaves_some)):
            queries = self.images.features[groups.images]
            distances = novelty.left_out(
                queries, self.features[groups.rows][:, :, 0], groups.labels
            )
            yield groups.images.ravel(), distances.reshape(groups.images.size, -1)

    def of_one_size(self, groups: np.ndarray, width: int = 0) -> Iterator[Groups]:
        members = self.members
        leaving = self.leaving
        images = np.diff(members.indptr).astype(np.int64)
        rows = np.diff(leaving.indptr)
        widest = max(width, self.images.features.shape[1], len(self.sizes))
        rows_at_once = max(_VALUES_AT_ONCE // widest, 4 * _ROWS_AT_ONCE)
        for alike in rows_by_value(images[groups] << 32 | rows[groups]).values():
            alike = groups[alike]
            image_count = images[alike[0]]
            row_count = rows[alike[0]]
            at_once = max(rows_at_once // (image_count + row_count), 1)
            for part in in_parts(alike, at_once):
                yield Groups(
                    images=members.indices[members.indptr[part, None] + np.arange(image_count)],
                    rows=leaving.indices[leaving.indptr[part, None] + np.arange(row_count)],
                    labels=self.labels[part],
                )


def _same_group(
    catalogue: Catalogue, own: np.ndarray, labels: np.ndarray, rows: Rows
) -> sparse.csr_array:
    """Links each image to the rows of its class that are in its named group."""
    names = np.append(np.where(own >= 0, catalogue.rows.groups[own], objects([None])), rows.groups)
    named = np.flatnonzero(names.astype(bool))
    _, numbers = np.unique(names[named].astype(str), return_inverse=True)
    _, keys = np.unique(numbers << 32 | np.append(labels, rows.labels)[named], return_inverse=True)
    member = near_copies.links(named, keys, shape=(len(names), len(named)))
    return member[: len(own)] @ member[len(own) :].T


def _searched(catalogue: Catalogue, own: np.ndarray) -> np.ndarray:
    """Returns these rows and those among which near-copies are sought, in order of digest."""
    usable = catalogue.has_features & ~catalogue.rows.held_out
    sample = catalogue.sample(
        catalogue.by_class[usable[catalogue.by_class]],
        total=near_copies.MOST_SEARCHED,
        most_per_class=near_copies.MOST_SEARCHED_PER_CLASS,
    )
    rows = np.union1d(sample, own)
    return rows[np.argsort(catalogue.rows.digests[rows])]


def in_parts(values: np.ndarray, size: int = _ROWS_AT_ONCE) -> Iterator[np.ndarray]:
    return (values[start : start + size] for start in range(0, len(values), size))
