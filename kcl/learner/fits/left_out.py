"""Scoring images as if neither they nor their near-copies had been learned."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from kcl.classifiers.whitening import Groups
from kcl.learner.catalogue import near_copies
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.rows import Images, objects
from kcl.pipelines.sources import rows_by_value

_ROWS_AT_ONCE = 512
_VALUES_AT_ONCE = 2**20
_IN_A_BURST = 3.0  # times the reach of a near-copy: the frames just beyond it are as telling

Scored = Iterator[tuple[np.ndarray, np.ndarray]]  # which images, and what each of them gets
Mapping = Callable[[np.ndarray], np.ndarray]  # from features to what a classifier sums


@dataclass(frozen=True)
class Relatives:
    """Of some images of one class: the other learned rows that are left out with each.

    It holds while the class's rows do, so that a change searches only the classes that it touches.
    """

    key: bytes  # the digest of all that it depends on
    images: np.ndarray  # those that have any, by their places among the class's images
    packed: np.ndarray  # a bit for each of those and each searched row
    counts: np.ndarray
    firsts: np.ndarray  # the first such row of each
    any_fixed: np.ndarray  # whether one of its relatives cannot be left out
    means: dict[str, np.ndarray] = field(default_factory=dict)  # by the name of their mapping

    def linked(self, at: np.ndarray, rows: int) -> np.ndarray:
        return np.unpackbits(self.packed[at], axis=1, count=rows)


class LeftOut:
    """Each image is `unseen`, or `separable` from what was learned, or cannot be scored."""

    def __init__(
        self,
        catalogue: Catalogue,
        images: Images,
        trained: bool,
        known: dict[int, Relatives] | None = None,
    ) -> None:
        self.catalogue = catalogue
        self.images = images
        rows = catalogue.rows
        self._is_fixed = rows.shaped_features & trained
        self._own = catalogue.find(images.digests)
        has_row = np.flatnonzero(self._own >= 0)
        self.labels = images.labels.copy()  # the class in which each was learned
        self.labels[has_row] = rows.labels[self._own[has_row]]
        self._is_learned = np.zeros(len(images), bool)
        self._is_learned[has_row] = rows.learned[self._own[has_row]]
        is_stuck = np.zeros(len(images), bool)
        is_stuck[has_row] = (rows.learned & (self._is_fixed | ~catalogue.has_features))[
            self._own[has_row]
        ]

        searched = catalogue.by_class[(catalogue.has_features & rows.learned)[catalogue.by_class]]
        self._searched = {
            label: searched[at[: near_copies.MOST_SEARCHED_PER_CLASS]]
            for label, at in rows_by_value(rows.labels[searched]).items()
        }
        self._of_class = rows_by_value(self.labels)
        reaches = near_copies.reaches(catalogue, trained)
        self.relatives = {
            label: self._relatives(label, reaches[label], (known or {}).get(label))
            for label in self._of_class.keys() & self._searched.keys()
        }
        self._others = np.zeros(len(images), int)
        for label, relatives in self.relatives.items():
            related = self._of_class[label][relatives.images]
            self._others[related] = relatives.counts
            is_stuck[related] |= relatives.any_fixed

        self.leaving = self._is_learned + self._others  # how many learned images go with each
        staying = catalogue.learned_sizes()[self.labels] - self.leaving
        self.unseen = np.flatnonzero(self.leaving == 0)
        self.separable = (self.leaving > 0) & (staying > 0) & ~is_stuck

    def _relatives(self, label: int, reach: float, known: Relatives | None) -> Relatives:
        rows = self.catalogue.rows
        searched = self._searched[label]
        at = self._of_class[label]
        digests = self.images.digests[at]
        names = rows.groups[searched]
        own_names = np.where(self._own[at] >= 0, rows.groups[self._own[at]], objects([None]))
        named = repr([*names, *own_names]) if names.any() else ""
        facts = (
            rows.digests[searched].tobytes()
            + digests.tobytes()
            + f"{reach} {len(at)} {named}".encode(errors="replace")
        )
        key = hashlib.sha256(facts).digest()
        if known is not None and known.key == key:
            return known

        directions = near_copies.Directions(self.catalogue.features(searched)[:][:, 0])
        parts = []
        for part in in_parts(np.arange(len(at)), near_copies.QUERIES_AT_ONCE):
            distances = directions.squared_distances_from(self.images.features[at[part]])
            is_itself = self._own[at[part], None] == searched
            distances[is_itself] = np.inf
            in_a_burst = distances.min(axis=1, keepdims=True) < reach
            linked = (distances < _IN_A_BURST * reach) & in_a_burst
            if named:
                linked |= (own_names[part, None] == names) & names.astype(bool) & ~is_itself
            has_any = linked.any(axis=1)
            linked = linked[has_any]
            any_fixed = (linked & self._is_fixed[searched]).any(axis=1)
            packed = np.packbits(linked, axis=1)
            parts.append(
                (part[has_any], packed, linked.sum(axis=1), linked.argmax(axis=1), any_fixed)
            )
        images, packed, counts, firsts, any_fixed = map(np.concatenate, zip(*parts, strict=True))
        return Relatives(key, images, packed, counts, firsts, any_fixed)

    def groups(
        self, mapping: Mapping, name: str, views: int = 1
    ) -> Iterator[tuple[np.ndarray, Groups]]:
        """Yields the separable images with their groups, in which a mean stands for the relatives.

        So the scatter keeps how those differ among themselves, which says nothing of the image.
        """
        size = min(_ROWS_AT_ONCE, _VALUES_AT_ONCE // len(self.catalogue.classes.ids) + 1)
        for at in in_parts(np.flatnonzero(self.separable & (self._others == 0)), size):
            yield at, self._groups(at, mapping, views, means=None)
        waiting = []
        for label, relatives in self.relatives.items():
            related = self._of_class[label][relatives.images]
            usable = self.separable[related]
            if usable.any():
                waiting.append((related[usable], self._means(label, mapping, name, views)[usable]))
        if waiting:
            related, means = map(np.concatenate, zip(*waiting, strict=True))
            for part in in_parts(np.arange(len(related)), size):
                yield related[part], self._groups(related[part], mapping, views, means[part])

    def _groups(
        self, at: np.ndarray, mapping: Mapping, views: int, means: np.ndarray | None
    ) -> Groups:
        features = self.images.features[at, None].repeat(views, axis=1)
        is_learned = self._is_learned[at]
        if views > 1 and is_learned.any():
            features[is_learned, 1] = self.catalogue.features(self._own[at[is_learned]])[:][:, 1]
        rows = mapping(features)
        weights = is_learned[:, None].repeat(views, axis=1).astype(float)
        if means is not None:
            rows = np.concatenate([rows, means], axis=1)
            weights = np.hstack([weights, self._others[at, None].repeat(views, axis=1)])
        return Groups(
            rows, weights, np.searchsorted(self.catalogue.classes.labels, self.labels[at])
        )

    def _means(self, label: int, mapping: Mapping, name: str, views: int) -> np.ndarray:
        relatives = self.relatives[label]
        if name not in relatives.means:
            searched = self._searched[label]
            used = np.unpackbits(np.bitwise_or.reduce(relatives.packed), count=len(searched)) > 0
            mapped = mapping(self.catalogue.features(searched[used])[:][:, :views])
            sums = [
                np.tensordot(
                    relatives.linked(part, len(searched))[:, used].astype(np.float32), mapped, 1
                )
                for part in in_parts(np.arange(len(relatives.images)))
            ]
            relatives.means[name] = np.concatenate(sums) / relatives.counts[:, None, None].astype(
                np.float32
            )
        return relatives.means[name]

    def scenes(self) -> np.ndarray:
        """Estimates for each image how many separate photos its class has learned."""
        leaves = self.leaving > 0
        shares = np.bincount(self.labels, leaves / np.maximum(self.leaving, 1))
        counts = np.bincount(self.labels, leaves)
        usual_share = np.where(counts > 0, shares / np.maximum(counts, 1), 1)
        return self.catalogue.learned_sizes()[self.labels] * usual_share[self.labels]

    def rows_leaving(self, marked: np.ndarray) -> np.ndarray:
        """Returns the positions of all rows that are left out for the marked images."""
        rows = [self._own[marked & self._is_learned]]
        for label, relatives in self.relatives.items():
            packed = relatives.packed[marked[self._of_class[label][relatives.images]]]
            searched = self._searched[label]
            rows.append(
                searched[np.unpackbits(np.bitwise_or.reduce(packed), count=len(searched)) > 0]
            )
        return np.unique(np.concatenate(rows))

    def first_digests(self) -> np.ndarray:
        """Returns the least digest among each image and its relatives, which near-copies share."""
        digests = np.where(self._is_learned, self.images.digests, np.iinfo(np.uint64).max)
        for label, relatives in self.relatives.items():
            related = self._of_class[label][relatives.images]
            firsts = self.catalogue.rows.digests[self._searched[label][relatives.firsts]]
            digests[related] = np.minimum(digests[related], firsts)
        return digests


def in_parts(values: np.ndarray, size: int = _ROWS_AT_ONCE) -> Iterator[np.ndarray]:
    return (values[start : start + size] for start in range(0, len(values), size))
