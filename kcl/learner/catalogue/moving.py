"""Knowing a source by its files and their relative paths, when it has moved or been copied."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.labelling import restated
from kcl.learner.catalogue.origins import Origin, Origins, numbered
from kcl.learner.catalogue.statements import Record, Statement, sightings_in

_FILES_TO_LOOK_FOR = 20


class Recognised(NamedTuple):
    catalogue: Catalogue  # which has the source among its origins
    source: int
    copied: set[int]  # the sources that it is a copy of


def recognised(
    catalogue: Catalogue, origin: Origin, known: Iterable[tuple[Record, str]], size: int | None
) -> Recognised:
    """Finds a source among the origins, or adds it.

    `known` pairs a known photo's record with its path in the source. If the source's `size` is
    given, it is also recognised after losing most of its files.
    """
    origins, source = numbered(catalogue.origins, origin)
    if source in catalogue.origins or origin.kind == "batch":
        return Recognised(catalogue.with_classes(catalogue.classes, origins), source, set())
    copied = set()
    for (number, folder), matches in _former_places(known, origins, origin).most_common():
        former = origins[number]
        files = [
            file for file in _files(catalogue, number, former) if _starts_at(file, folder, former)
        ]
        if 2 * matches < len(files) and (size is None or 2 * matches < size):
            continue
        has_its_files = any(map(os.path.isfile, files[:: len(files) // _FILES_TO_LOOK_FOR + 1]))
        if has_its_files and (former.kind != "table" or Path(str(former.place)).exists()):
            copied.add(number)
            continue
        if former.kind == "earlier":
            catalogue = _with_paths_moved(catalogue, number, folder, origin.folder)
            break
        moved = catalogue.origins | {number: origin}
        return Recognised(catalogue.with_classes(catalogue.classes, moved), number, copied)
    return Recognised(catalogue.with_classes(catalogue.classes, origins), source, copied)


def _starts_at(file: str, folder: str, origin: Origin) -> bool:
    return origin.kind != "earlier" or file.startswith(folder + os.sep)


def _former_places(
    known: Iterable[tuple[Record, str]], origins: Origins, origin: Origin
) -> Counter[tuple[int, str]]:
    """Counts the photos that each source had at the same path, by the folder that it was in."""
    places = Counter[tuple[int, str]]()
    for record, path in known:
        for sighting in sightings_in(record):
            assert sighting.source is not None
            former = origins[sighting.source]
            if former.kind == origin.kind and path in sighting.paths:
                places[sighting.source, former.folder] += 1
            elif former.kind == "earlier":  # its paths are absolute
                ending = os.sep + path
                matching = (each for each in sighting.paths if each.endswith(ending))
                places.update((sighting.source, each.removesuffix(ending)) for each in matching)
    return places


def _files(catalogue: Catalogue, source: int, origin: Origin) -> Iterator[str]:
    for record in catalogue.rows.records:
        for statement in record:
            if statement.source == source and statement.stands:
                yield from origin.files(statement)


def _with_paths_moved(catalogue: Catalogue, source: int, old: str, new: str) -> Catalogue:
    def moved(statement: Statement) -> Statement:
        if statement.source != source:
            return statement
        paths = (
            new + path.removeprefix(old) if path.startswith(old + os.sep) else path
            for path in statement.paths
        )
        return statement._replace(paths=tuple(paths))

    rows = catalogue.rows
    pairs = zip(rows.digests.tolist(), rows.records, strict=True)
    return restated(catalogue, {digest: tuple(map(moved, record)) for digest, record in pairs})


def at_likelier_places(catalogue: Catalogue, others: Origins) -> Catalogue:
    """Gives sources these other places, unless more of their files are found at their own."""

    def found(number: int, origin: Origin) -> int:
        sample = itertools.islice(_files(catalogue, number, origin), _FILES_TO_LOOK_FOR)
        return sum(map(os.path.isfile, sample))

    moved = {
        number: other
        for number, other in others.items()
        if other != catalogue.origins[number]
        and Path(str(other.place)).exists()
        and found(number, other) >= max(found(number, catalogue.origins[number]), 1)
    }
    return catalogue.with_classes(catalogue.classes, catalogue.origins | moved)
