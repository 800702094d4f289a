"""Knowing a photo again, by all of its upright pixels."""

from dataclasses import replace

import numpy as np

from kcl.errors import InputError
from kcl.learner.catalogue.rows import Rows
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.digests import rows_with, short_digests, short_originals, with_digests

DIGESTS = ("pixels", "fitted", "originals", "files")  # the columns that describe its content


def rows_of(source: Source) -> Rows:
    """Describes images as rows, each with the id that it would get as a new photo."""
    originals, pixels = short_originals(source)
    return Rows.of(
        pixels,
        pixels=pixels,
        fitted=short_digests(source),
        originals=originals,
        files=source.file_digests(),
    )


def find_photos(known: Rows, wanted: Rows, by_file: bool = True) -> np.ndarray:
    """Returns the position among `known` of each wanted photo, or -1.

    A file gives other pixels if it is decoded at another scale, or under another pixel range.
    """
    found = rows_with(known.digests, wanted.digests)
    for column in ("pixels", "files") if by_file else ("pixels",):
        missing = np.flatnonzero((found < 0) & (getattr(wanted, column) != 0))
        if len(missing):
            found[missing] = rows_with(getattr(known, column), getattr(wanted, column)[missing])
    if not (known.pixels.all() and wanted.pixels.all()):
        missing = np.flatnonzero((found < 0) & (wanted.fitted != 0))
        found[missing] = _as_up_to_format_3(known, wanted[missing])
    return found


def _as_up_to_format_3(known: Rows, wanted: Rows) -> np.ndarray:
    """Goes by what the backbone sees, unless the photos are known to differ beyond that."""
    found = rows_with(known.fitted, wanted.fitted)
    at = np.flatnonzero(found >= 0)
    pair = known[found[at]], wanted[at]
    is_earlier = (pair[0].pixels == 0) | (pair[1].pixels == 0)
    is_alike = pair[0].originals == pair[1].originals
    for rows in pair:
        is_alike |= (rows.originals == 0) | (rows.originals == rows.fitted)
    found[at[~(is_earlier & is_alike)]] = -1
    return found


def under_known_ids(rows: Rows, known: Rows, by_file: bool = True) -> Rows:
    found = find_photos(known, rows, by_file)
    digests = rows.digests.copy()
    digests[found >= 0] = known.digests[found[found >= 0]]
    return replace(rows, digests=digests)


def identified(source: Source, known: Rows) -> Source:
    """Returns the source with its images' ids."""
    source = with_digests(source)
    return replace(source, ids=under_known_ids(rows_of(source), known).digests)


def ids_of(source: Source) -> np.ndarray:
    assert source.ids is not None
    return source.ids


def taken_by_id(source: Source | None, ids: np.ndarray) -> Source:
    """Selects the images of rows that have no features."""
    found = None if source is None else rows_with(ids_of(source), ids)
    if source is None or found is None or (found < 0).any():
        raise features_needed()
    return source.take(found)


def features_needed() -> InputError:
    return InputError(
        "The learner keeps no features of some of these images, because they came "
        "under keep_features=False or an earlier kcl. Give the images themselves."
    )
