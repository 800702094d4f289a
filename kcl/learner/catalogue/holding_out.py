"""Choosing validation images, so that near-copies lie on one side of the split."""

import numpy as np

from kcl.learner.catalogue import near_copies
from kcl.learner.catalogue.catalogue import Catalogue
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
        chosen = _filling(sizes[order].tolist(), wanted=round(fraction * len(rows)))
        held[rows] = np.isin(firsts[rows], groups[order[chosen]])
    return held


def _filling(sizes: list[int], wanted: int) -> list[int]:
    """Which groups to take for so many images. Both sides get some, if they can."""
    chosen = []
    for number, size in enumerate(sizes):
        if size <= wanted:
            chosen.append(number)
            wanted -= size
    return (chosen or [0])[: len(sizes) - 1]
