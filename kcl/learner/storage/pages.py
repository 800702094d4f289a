"""A catalogue as the pages of a version, and back."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.moving import at_likelier_places
from kcl.learner.catalogue.origins import Origin, Origins
from kcl.learner.catalogue.rows import Page, Rows, objects
from kcl.learner.catalogue.statements import Record, Statement
from kcl.learner.storage.described import classes_of
from kcl.learner.storage.earlier_rows import EarlierRows
from kcl.pipelines.paths import absolute
from kcl.store.atomic import blaming
from kcl.store.description import StoredOrigin
from kcl.store.versions import STATE, Version, page_name

Arrays = dict[str, np.ndarray]

_FEATURES = ("mantissas", "exponents")


def write_page(page: Page, path: Path) -> None:
    rows = page.rows
    numbers: dict[Record, int] = {}  # since rows that came from no file share theirs
    record_numbers = [numbers.setdefault(record, len(numbers)) for record in rows.records]
    texts = {"records": list(numbers), "groups": rows.groups.tolist()}
    columns = vars(rows) | {name: np.bytes_(json.dumps(each)) for name, each in texts.items()}
    features = {"mantissas": page.mantissas, "exponents": page.exponents}
    columns["record_numbers"] = np.array(record_numbers, np.int32)
    np.savez(path, allow_pickle=False, **columns, **features)


def _rows_from(columns: Arrays) -> Rows:
    records = [
        tuple(Statement(*each)._replace(paths=tuple(each[4])) for each in record)
        for record in json.loads(columns["records"].item())
    ]
    texts = {
        "records": objects(records)[columns.pop("record_numbers")],
        "groups": objects(json.loads(columns["groups"].item())),
    }
    return Rows.of(**columns | texts)


def stored_origins(origins: Origins, folder: Path) -> list[StoredOrigin]:
    return [
        StoredOrigin(number, kind, place, from_learner=place and os.path.relpath(place, folder))
        for number, (kind, place) in origins.items()
    ]


def read_catalogue(version: Version, state_arrays: Arrays | None = None) -> Catalogue:
    def read(name: str, rows_from: Callable[[Arrays], Rows]) -> Page:
        columns = version.arrays(name)
        with blaming(version.path_of(name)):
            mantissas, exponents = map(columns.pop, _FEATURES)
            return Page(rows_from(columns), mantissas, exponents)

    return _catalogue(version, read, state_arrays)


class RowReader:
    """Reads versions' catalogues without their features. A page that they share is read once."""

    def __init__(self) -> None:
        self._pages: dict[tuple[str, str], Page] = {}

    def catalogue_of(self, version: Version) -> Catalogue:
        return _catalogue(version, functools.partial(self._read, version))

    def _read(self, version: Version, name: str, rows_from: Callable[[Arrays], Rows]) -> Page:
        # A page of format 3 gets its meaning from its version's names.
        reader = version.revision if version.description.format_version < 4 else ""
        key = version.digest_of(name), reader
        if key not in self._pages:
            columns = version.arrays_except(name, _FEATURES)
            with blaming(version.path_of(name)):
                self._pages[key] = Page.without_features(rows_from(columns))
        return self._pages[key]


def _catalogue(
    version: Version,
    read: Callable[[str, Callable[[Arrays], Rows]], Page],
    state_arrays: Arrays | None = None,
) -> Catalogue:
    stored = version.description
    classes = classes_of(stored)
    names = map(page_name, range(stored.pages))
    if stored.format_version < 4:
        earlier = EarlierRows(stored)
        pages = [read(name, earlier.of_format_3) for name in names]
        if stored.format_version < 3:
            with blaming(version.path / STATE):
                pages = earlier.pages_of_state(state_arrays or version.arrays())
        return Catalogue(pages, classes, {0: Origin("earlier")})

    origins = {each.number: Origin(each.kind, each.place) for each in stored.origins}
    catalogue = Catalogue((read(name, _rows_from) for name in names), classes, origins)
    folder = version.path.parents[1]
    beside_the_learner = {
        each.number: Origin(each.kind, absolute(folder / each.from_learner))
        for each in stored.origins
        if each.from_learner
    }
    return at_likelier_places(catalogue, beside_the_learner)
