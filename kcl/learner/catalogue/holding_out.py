"""Choosing validation images, so that near-copies lie on one side of the split."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from kcl.learner.catalogue import near_copies
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import rows_by_value


def held_out(known: Catalogue, new: Catalogue, fraction: float, seed: int) -> np.ndarray:
    """Marks the new rows to hold out. A group takes one side, which is that of its known rows."""
    both = known + new
    fresh = np.arange(len(known), len(both))
    linked = near_copies.links_of(both, fresh) + near_copies.group_links(both.rows.groups)
    _, groups = connected_components(linked, directed=False)
    learned_groups = groups[: len(known)][~known.rows.held_out]
    is_settled = np.isin(groups, groups[: len(known)])[fresh]
    groups = groups[fresh]
    held = is_settled & ~np.isin(groups, learned_groups)
    random = generator(seed, "validation")
    for of_class in rows_by_value(new.rows.labels).values():
        rows = of_class[~is_settled[of_class]]
        candidates, sizes = np.unique(groups[rows], return_counts=True)
        order = random.permutation(len(candidates))
        chosen = _filling(sizes[order].tolist(), wanted=round(fraction * len(rows)))
        held |= np.isin(groups, candidates[order[chosen]])
        is_settled |= np.isin(groups, candidates)
    # A group that spans classes may have taken all of a class's photos along.
    taught = np.append(known.rows.labels[known.rows.learned], new.rows.labels[~held])
    return held & np.isin(new.rows.labels, taught)


def _filling(sizes: list[int], wanted: int) -> list[int]:
    """Chooses the groups to take for so many images. Both sides get some, if they can."""
    chosen = []
    for number, size in enumerate(sizes):
        if size <= wanted:
            chosen.append(number)
            wanted -= size
    return (chosen or [0])[: max(len(sizes) - 1, 0)]
