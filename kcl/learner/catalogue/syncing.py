"""Dropping the sightings of the files that have gone from a folder."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from kcl.errors import InputError
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.labelling import Records
from kcl.learner.catalogue.origins import files_of, lying_in
from kcl.learner.catalogue.statements import Statement, is_removed
from kcl.pipelines.paths import absolute
from kcl.pipelines.sources import Data

_LARGEST_SHARE_LOST = 0.5


def without_lost_files(
    catalogue: Catalogue, source: int, present: np.ndarray, data: Data
) -> Records:
    """Returns the new records of the photos that a folder has had, and no longer has.

    Another source's sighting of the same file goes too, since that file is no longer there.
    """
    folder = catalogue.origins[source].folder
    is_inside = lying_in(folder)
    unreadable = set(map(absolute, data.skipped))
    read = {
        absolute(path)
        for split in (data.train, data.test)
        if split
        for path in split.paths()
        if path
    }

    def is_here(statement: Statement) -> bool:
        files = files_of([statement], catalogue.origins)
        return statement.source == source or any(map(is_inside, files))

    rows = catalogue.rows
    absent = rows[~np.isin(rows.digests, present)]
    records = {}
    unread = 0
    for digest, record, held_out in zip(
        absent.digests.tolist(), absent.records, absent.held_out, strict=True
    ):
        here = [*filter(is_here, record)]
        files = files_of((each for each in here if each.stands), catalogue.origins)
        if any(_is_unread(file, held_out, read, unreadable) for file in files):
            unread += 1
        elif files:
            records[digest] = tuple(each for each in record if each not in here)

    staying = rows.records[np.isin(rows.digests, present)]
    lost = sum(
        not is_removed(rows.records[row])
        for row in catalogue.holding(np.array([*records], np.uint64))
    )
    had = lost + unread + sum(any(map(is_here, record)) for record in staying)
    if lost > _LARGEST_SHARE_LOST * had:
        raise InputError(
            f"{folder} has lost {lost} of its {had} images, so it may be the wrong "
            "folder, or not fully mounted. If they are meant to go, remove them."
        )
    return records


def _is_unread(
    file: str, held_out: bool, read: Collection[str], unreadable: Collection[str]
) -> bool:
    """Tells whether a file may still hold its photo, although the update did not read it."""
    path = Path(file)
    is_in_unused_split = held_out and file not in read and path.exists()
    is_behind_dangling_link = any(
        each.is_symlink() and not each.exists() for each in (path, *path.parents)
    )
    return file in unreadable or is_in_unused_split or is_behind_dangling_link
