"""Finding bursts, re-encodings and slight crops of one photo, by their features.

Two images of a class are near-copies if they lie much closer together than its images usually do.
No fixed distance would serve, since each backbone has a scale of its own.
"""

import weakref

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from kcl.classifiers.statistics import unit_length
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.pipelines.sources import rank_among_equals, rows_by_value

# Of the lower quartile of the squared distances within a class. A mean would follow wrong labels,
# and would take each kind of a class that has two kinds for a burst.
_CLOSE = 0.3
_ONCE_TRAINED = 0.01  # of that; training draws a class's different images together too
_ROWS_FOR_A_QUARTILE = 48
_FEW = 12  # so small a class may be a single burst, and is also measured by the other classes

# Among more rows than these, one copy has too little weight to change a score.
MOST_SEARCHED = 100_000
MOST_SEARCHED_PER_CLASS = 5000
_QUERIES_AT_ONCE = 256

_known_reaches = weakref.WeakKeyDictionary[Catalogue, dict[int, float]]()


def _squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Between their directions. Centring keeps float32 exact enough where all are alike."""
    rows = unit_length(rows)
    others = unit_length(others)
    centre = others.mean(axis=0)
    rows -= centre
    others -= centre
    return (
        np.square(rows).sum(axis=1)[:, None] + np.square(others).sum(axis=1) - 2 * rows @ others.T
    )


def _reaches(catalogue: Catalogue) -> dict[int, float]:
    """For each class, the squared distance within which its images are near-copies."""
    if catalogue not in _known_reaches:
        _known_reaches[catalogue] = _measured_reaches(catalogue)
    return _known_reaches[catalogue]


def _measured_reaches(catalogue: Catalogue) -> dict[int, float]:
    ordered = catalogue.by_class[catalogue.has_features[catalogue.by_class]]
    sample = catalogue.sample(ordered, MOST_SEARCHED, _ROWS_FOR_A_QUARTILE)
    features = catalogue.features(sample)
    classes = rows_by_value(catalogue.rows.labels[sample])
    quartiles = dict.fromkeys(classes, 0.0)
    for label, rows in classes.items():
        if len(rows) > 1:
            images = features[rows][:, 0]
            pairs = _squared_distances(images, images)[np.triu_indices(len(rows), 1)]
            quartiles[label] = float(np.sort(pairs)[len(pairs) // 4])
    usual = float(np.median([*filter(None, quartiles.values())] or [0.0]))
    sizes = np.bincount(catalogue.rows.labels[ordered])
    return {
        label: _CLOSE * max(quartile, usual / 2 if sizes[label] < _FEW else 0.0)
        for label, quartile in quartiles.items()
    }


def near(
    catalogue: Catalogue,
    features: np.ndarray,
    labels: np.ndarray,
    among: np.ndarray,
    trained: bool = False,
) -> sparse.csr_array:
    """True where an image is a near-copy of the row at `among[column]`, which has its label.

    `trained` says that gradient steps have shaped the features, on the rows that are so marked.
    """
    reaches = dict(_reaches(catalogue))
    if trained:
        trained_on = catalogue.rows.labels[catalogue.rows.shaped_features]
        for label in reaches.keys() & {*np.unique(trained_on).tolist()}:
            reaches[label] *= _ONCE_TRAINED
    candidates = catalogue.features(among)
    columns_by_class = rows_by_value(catalogue.rows.labels[among])
    pairs = [np.zeros((2, 0), np.int64)]
    for label, images in rows_by_value(labels).items():
        if label not in columns_by_class:
            continue
        columns = columns_by_class[label]
        others = candidates[columns][:, 0]
        for start in range(0, len(images), _QUERIES_AT_ONCE):
            part = images[start : start + _QUERIES_AT_ONCE]
            close = np.nonzero(_squared_distances(features[part], others) < reaches[label])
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


def first_columns(matrix: sparse.csr_array) -> np.ndarray:
    """Each row's first link, or -1."""
    matrix.sort_indices()
    linked = np.diff(matrix.indptr) > 0
    first = np.full(matrix.shape[0], -1)
    first[linked] = matrix.indices[matrix.indptr[:-1][linked]]
    return first


def links_of(catalogue: Catalogue, at: np.ndarray, trained: bool = False) -> sparse.csr_array:
    """Between positions: from each of these rows to itself and to its near-copies."""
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
    """The positions that are linked, directly or through others, where they are two or more."""
    _, components = connected_components(linked, directed=False)
    shared = np.flatnonzero(np.bincount(components)[components] > 1)
    return [shared[members] for members in rows_by_value(components[shared]).values()]
