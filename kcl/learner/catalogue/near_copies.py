"""Finding bursts, re-encodings and slight crops of one photo, by their features.

Two images are near-copies if they lie far closer together than images of different classes do. No
fixed distance would serve, since each backbone has a scale of its own.
"""

import weakref

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from kcl.classifiers.statistics import product, unit_length
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.pipelines.sources import rank_among_equals, rows_by_value

# Of the median squared distance between classes. DINOv2 moves less under nine in ten crops of 5%.
_CLOSE = 0.075
_FULL_WIDTH = 384  # with fewer features, separate photos fall closer together by chance
_ONCE_TRAINED = 0.01  # of that; training draws a class's different images together too
_ROWS_FOR_A_MEDIAN = 256
_STEPS_AN_OCTAVE = 8  # to which it is rounded, so that most changes leave it as it is

# Among more rows than these, one copy has too little weight to change a score.
MOST_SEARCHED = 100_000
MOST_SEARCHED_PER_CLASS = 10_000
QUERIES_AT_ONCE = 256

_known_reaches = weakref.WeakKeyDictionary[Catalogue, float]()


class Directions:
    """Features at unit length, ready for distances. Centring keeps float32 exact enough."""

    def __init__(self, features: np.ndarray) -> None:
        directions = unit_length(features)
        self._centre = directions.mean(axis=0)
        directions -= self._centre
        self._offsets = directions
        self._lengths = np.einsum("nd,nd->n", directions, directions)

    def squared_distances_from(self, features: np.ndarray) -> np.ndarray:
        offsets = unit_length(features) - self._centre
        distances = product(-2 * offsets, self._offsets.T)
        distances += self._lengths
        distances += np.square(offsets).sum(axis=1, keepdims=True)
        return distances


def reaches(catalogue: Catalogue, trained: bool) -> np.ndarray:
    """Returns for each class the squared distance within which its images are near-copies.

    `trained` says that gradient steps have shaped the features, on the rows that are so marked.
    """
    if catalogue not in _known_reaches:
        _known_reaches[catalogue] = _measured_reach(catalogue)
    rows = catalogue.rows
    found = np.full(
        max(len(catalogue.classes.names), rows.labels.max(initial=0) + 1), _known_reaches[catalogue]
    )
    if trained:
        found[np.unique(rows.labels[rows.shaped_features])] *= _ONCE_TRAINED
    return found


def _measured_reach(catalogue: Catalogue) -> float:
    ordered = catalogue.by_class[catalogue.has_features[catalogue.by_class]]
    sample = catalogue.sample(ordered, _ROWS_FOR_A_MEDIAN, _ROWS_FOR_A_MEDIAN)
    sample = sample[np.argsort(catalogue.rows.digests[sample])[:_ROWS_FOR_A_MEDIAN]]
    if len(sample) < 2:
        return 0.0
    features = catalogue.features(sample)[:][:, 0]
    distances = Directions(features).squared_distances_from(features)
    labels = catalogue.rows.labels[sample]
    are_apart = labels[:, None] != labels
    usual = np.median(distances[are_apart] if are_apart.any() else distances)
    reach = max(usual, 1e-12) * _CLOSE * min(features.shape[1] / _FULL_WIDTH, 1)
    return float(2 ** (np.round(_STEPS_AN_OCTAVE * np.log2(reach)) / _STEPS_AN_OCTAVE))


def near(
    catalogue: Catalogue,
    features: np.ndarray,
    labels: np.ndarray,
    among: np.ndarray,
    trained: bool = False,
) -> sparse.csr_array:
    """Links each image to the rows at `among` that have its label and are its near-copies."""
    reach = reaches(catalogue, trained)
    candidates = catalogue.features(among)
    columns_by_class = rows_by_value(catalogue.rows.labels[among])
    pairs = [np.zeros((2, 0), np.int64)]
    for label, images in rows_by_value(labels).items():
        if label not in columns_by_class:
            continue
        columns = columns_by_class[label]
        others = Directions(candidates[columns][:, 0])
        for start in range(0, len(images), QUERIES_AT_ONCE):
            part = images[start : start + QUERIES_AT_ONCE]
            close = np.nonzero(others.squared_distances_from(features[part]) < reach[label])
            pairs.append(np.stack([part[close[0]], columns[close[1]]]))
    rows, columns = np.concatenate(pairs, axis=1)
    return links(rows, columns, shape=(len(labels), len(among)))


def links(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def group_links(names: np.ndarray) -> sparse.csr_array:
    """Links each row that is in a named group to that group's first row."""
    members = np.flatnonzero(names.astype(bool))
    _, firsts, numbers = np.unique(
        names[members].astype(str), return_index=True, return_inverse=True
    )
    return links(members, members[firsts[numbers]], shape=(len(names), len(names)))


def links_of(catalogue: Catalogue, at: np.ndarray, trained: bool = False) -> sparse.csr_array:
    """Links each of these rows to itself and to its near-copies."""
    labels = catalogue.rows.labels
    asked = catalogue.mask(at)
    relevant = catalogue.has_features & np.isin(labels, labels[at])
    candidates = np.append(np.flatnonzero(relevant & asked), np.flatnonzero(relevant & ~asked))
    candidates = candidates[rank_among_equals(labels[candidates]) < MOST_SEARCHED_PER_CLASS]
    found = links(at, at, shape=(len(catalogue), len(catalogue)))
    # Whole classes at a time, so that the features in hand stay few.
    turns = np.cumsum(np.bincount(labels[candidates])) // MOST_SEARCHED
    for turn in rows_by_value(turns[labels[candidates]]).values():
        among = candidates[turn]
        images = among[asked[among]]
        features = catalogue.features(images)[:][:, 0]
        rows, columns = near(catalogue, features, labels[images], among, trained).nonzero()
        found += links(images[rows], among[columns], shape=found.shape)
    return found


def groups(linked: sparse.csr_array) -> list[np.ndarray]:
    """Lists the groups of two or more positions that are linked, also through others."""
    _, components = connected_components(linked, directed=False)
    shared = np.flatnonzero(np.bincount(components)[components] > 1)
    return [shared[members] for members in rows_by_value(components[shared]).values()]
