"""Choosing validation images, so that near-copies lie on one side of the split."""

import numpy as np

from kcl.learner import near_copies
from kcl.learner.catalogue import Catalogue
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import rows_by_value


def held_out(known: Catalogue, new: Catalogue, fraction: float, seed: int) -> np.ndarray:
    """A mask of the new rows. A near-copy of a known row takes that row's side."""
    both = known + new
    links = near_copies.links_of(both, np.arange(len(known), len(both)))
    firsts = near_copies.first_columns(links)[len(known) :]
    follows = firsts < len(known)
    held = follows & both.rows.held_out[firsts]
    free = np.flatnonzero(~follows)
    random = generator(seed, "validation")
    for of_class in rows_by_value(new.rows.labels[free]).values():
        rows = free[of_class]
        groups, sizes = np.unique(firsts[rows], return_counts=True)
        order = random.permutation(len(groups))
        fitting = np.searchsorted(
            np.cumsum(sizes[order]), round(fraction * len(rows)), side="right"
        )
        count = min(max(1, int(fitting)), len(groups) - 1)  # both sides get some, if they can
        held[rows] = np.isin(firsts[rows], groups[order[:count]])
    return held
