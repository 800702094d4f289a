"""Sorting unlabelled photos into groups, by their features."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from kcl.classifiers.statistics import ClassSums, unit_length
from kcl.pipelines.sources import rows_by_value

MOST_GROUPS = 2000
_SAMPLE_SIZE = 1500  # for Ward's method, whose cost grows with its square
_ROUNDS = 8
_NEIGHBOUR = 3  # the nearer ones may be copies
_ALIKE_BELOW = 1.0  # of the spread within a kind of photo


@dataclass(frozen=True)
class KnownClass:
    total: np.ndarray  # of its photos' features at unit length
    count: float

    @classmethod
    def of(cls, features: np.ndarray) -> "KnownClass":
        return cls(unit_length(features).sum(axis=0), len(features))

    def __add__(self, other: "KnownClass") -> "KnownClass":
        return KnownClass(self.total + other.total, self.count + other.count)


@dataclass(frozen=True)
class Cluster:
    members: np.ndarray  # the most typical first
    like: str | None  # a known class, if one is near


def clusters(features: np.ndarray, count: int, known: Mapping[str, KnownClass]) -> list[Cluster]:
    """Covers the photos with groups. The largest come first, or those least like a known class."""
    if not len(features):
        return []
    directions = unit_length(features)
    size = min(max(_SAMPLE_SIZE, 2 * count), len(directions))
    sample = directions[np.linspace(0, len(directions) - 1, size).astype(int)]
    distances = np.maximum(2 - 2 * sample @ sample.T, 0)
    groups = _k_means(directions, centres=_means(sample, _ward(distances, count)))
    groups.sort(key=len, reverse=True)
    if not known:
        return [Cluster(members, like=None) for members in groups]

    found = [KnownClass.of(directions[members]) for members in groups]
    gaps = _gaps(found, [*known.values()], spread=_spread(distances))
    names = list(known)
    least = gaps.min(axis=1)
    is_alike = least < _ALIKE_BELOW
    # A few odd photos are far from every class too, but teach less than a large group.
    worth = least * [len(members) for members in groups]
    return [
        Cluster(groups[at], like=names[gaps[at].argmin()] if is_alike[at] else None)
        for at in np.lexsort((-worth, is_alike))
    ]


def _ward(squared_distances: np.ndarray, count: int) -> np.ndarray:
    """Numbers the groups from which k-means starts. Unlike a random start, they hardly vary."""
    if len(squared_distances) <= count:
        return np.arange(len(squared_distances))
    tree = hierarchy.linkage(squareform(np.sqrt(squared_distances), checks=False), "ward")
    return hierarchy.fcluster(tree, count, "maxclust") - 1


def _means(directions: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    sums = ClassSums.none(numbers.max() + 1, directions.shape[1])
    sums.add(directions, numbers)
    return unit_length(sums.means[sums.counts > 0]).astype(np.float32)


def _k_means(directions: np.ndarray, centres: np.ndarray) -> list[np.ndarray]:
    for _ in range(_ROUNDS):
        centres = _means(directions, (directions @ centres.T).argmax(axis=1))
    cosines = directions @ centres.T
    return [
        members[np.argsort(-cosines[members, number], kind="stable")]
        for number, members in rows_by_value(cosines.argmax(axis=1)).items()
    ]


def _spread(squared_distances: np.ndarray) -> float:
    """Estimates how far a photo lies from the mean of its kind, by its neighbours."""
    rank = min(_NEIGHBOUR, len(squared_distances) - 1)
    return max(float(np.median(np.partition(squared_distances, rank)[:, rank])) / 2, 1e-9)


def _gaps(groups: list[KnownClass], classes: list[KnownClass], spread: float) -> np.ndarray:
    """Returns the squared distances between their means in spreads, less what chance adds."""
    ours, theirs = (
        np.array([each.total / each.count for each in side]) for side in (groups, classes)
    )
    squared = np.square(ours).sum(axis=1)[:, None] - 2 * ours @ theirs.T
    squared += np.square(theirs).sum(axis=1)
    chance = np.add.outer(*([1 / each.count for each in side] for side in (groups, classes)))
    return squared / spread - chance
