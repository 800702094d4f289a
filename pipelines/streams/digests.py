"""Knowing an image by its pixels."""

from dataclasses import replace

import numpy as np

from kcl.pipelines import progress
from kcl.pipelines.sources import Source, digest_of
from kcl.pipelines.streams.reading import arrays_in_order


def digests(images: np.ndarray) -> np.ndarray:
    return np.array([digest_of(image) for image in images], "V16")


def with_digests(source: Source) -> Source:
    if source.digests is not None:
        return source
    found = np.zeros(len(source), "V16")
    done = 0
    for images, _ in arrays_in_order(source):
        found[done : done + len(images)] = digests(images)
        done += len(images)
        progress.tell("Recognising", done=done, total=len(source))
    return replace(source, digests=found)


def shortened(digests: np.ndarray) -> np.ndarray:
    """The first eight bytes of each digest, as a number."""
    return np.frombuffer(digests.tobytes(), "<u8")[::2].copy()


def short_digests(source: Source) -> np.ndarray:
    """Returns the digests of the pixels as the backbone gets them."""
    digests = with_digests(source).digests
    assert digests is not None
    return shortened(digests)


def short_originals(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Returns the digests of the pixels before any resizing: as given, and in colour."""
    found = np.zeros((len(source), 2), "V16")
    for row in range(len(source)):
        found[row] = source.original_of(row)
    return shortened(found[:, 0]), shortened(found[:, 1])


def rows_with(digests: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted digest, the first of these rows that has it, or -1."""
    if not len(digests):
        return np.full(len(wanted), -1)
    order = np.argsort(digests, kind="stable")
    found = order[np.searchsorted(digests, wanted, sorter=order) % len(order)]
    return np.where(digests[found] == wanted, found, -1)
