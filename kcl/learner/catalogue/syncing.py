"""Making a folder's rows what the folder holds now."""

import functools
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from kcl.errors import InputError
from kcl.learner.catalogue.arrivals import Arrivals, absolute
from kcl.learner.catalogue.catalogue import Catalogue

_LARGEST_SHARE_LOST = 0.5


def as_the_folder(
    arrivals: Arrivals, catalogue: Catalogue, folder: Path, unreadable: Collection[str]
) -> Arrivals:
    """With the rows whose files have gone, and with the new paths of files that have moved."""
    rows = catalogue.rows
    inside = _inside(rows.paths, folder)
    absent = inside & ~np.isin(rows.digests, arrivals.rows.digests)
    still_there = set(map(absolute, unreadable))
    absent[absent] = [path not in still_there for path in rows.paths[absent]]
    if absent.sum() > _LARGEST_SHARE_LOST * inside.sum():
        raise InputError(
            f"{folder} has lost {absent.sum()} of its {inside.sum()} images, so it may be the "
            "wrong folder, or not fully mounted. If they are meant to go, unlearn them."
        )
    disputed = absent & np.isin(rows.digests, arrivals.conflicting_digests)

    # An image whose file lies elsewhere too keeps that path.
    known = np.flatnonzero(arrivals.found >= 0)
    updated = arrivals.rows[np.arange(len(arrivals.rows))]
    for row, was_inside in zip(known.tolist(), inside[arrivals.found[known]], strict=True):
        then = updated.paths[row]
        now = absolute(arrivals.images.name_of(row))
        if then != now and (was_inside or not Path(then).exists()):
            updated.paths[row] = now
    return replace(
        arrivals,
        rows=updated,
        deleted=np.flatnonzero(absent & ~disputed),
        disputed=np.flatnonzero(disputed),
    )


def _inside(paths: np.ndarray, folder: Path) -> np.ndarray:
    """A mask. The folder may have been reached through a link, then or now."""
    target = folder.resolve()

    @functools.cache
    def is_within(directory: Path) -> bool:
        if directory.resolve() == target:
            return True
        return directory != directory.parent and is_within(directory.parent)

    def holds(path: str | None) -> bool:
        return path is not None and Path(path).is_absolute() and is_within(Path(path).parent)

    return np.fromiter(map(holds, paths), bool, len(paths))
