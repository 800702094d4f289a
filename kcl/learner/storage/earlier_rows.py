"""The rows of formats 1 to 3, which had one path and one name that they came under."""

import functools
import hashlib
import json
from typing import Any

import numpy as np

from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.rows import Page, Rows, objects
from kcl.learner.catalogue.statements import Record, Statement, decided
from kcl.learner.storage.described import classes_of
from kcl.store import migrations
from kcl.store.description import Description


def _digest_of_name(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")


class EarlierRows:
    """Makes each a photo with one sighting, and a decision if its label is not that one's."""

    def __init__(self, stored: Description) -> None:
        self._stored = stored
        self._classes = classes_of(stored)
        names = {*self._classes.ids_by_any_name}
        for entry in stored.history:
            names.update(
                entry.get("new_classes", ()), (entry[k] for k in ("name", "to") if k in entry)
            )
        self._names = {_digest_of_name(name): name for name in names}
        self._without_a_file = functools.cache(self._record)

    def of_format_3(self, columns: dict[str, Any]) -> Rows:
        return self._rows(columns | {"paths": json.loads(columns["paths"].item())})

    def pages_of_state(self, arrays: dict[str, np.ndarray]) -> list[Page]:
        """Reads the rows that formats 1 and 2 kept among their other arrays."""
        bare, held_out, features = migrations.earlier_rows(arrays)
        views = 1 + bool(self._stored.options.get("mirror_images"))  # scores use only the first
        with_features = Catalogue.of(self._rows(held_out), [features[:, None].repeat(views, 1)])
        return [*Catalogue.of(self._rows(bare)).pages, *with_features.pages]

    def _rows(self, columns: dict[str, Any]) -> Rows:
        count = len(columns["labels"])
        came_as = columns.pop("came_as", np.zeros(count, np.uint64))
        paths = columns.pop("paths", [None] * count)
        records = [
            self._record(label, name, path) if path else self._without_a_file(label, name, None)
            for label, name, path in zip(
                columns["labels"].tolist(), came_as.tolist(), paths, strict=True
            )
        ]
        return Rows.of(**columns, fitted=columns["digests"], records=objects(records))

    def _record(self, label: int, came_as: int, path: str | None) -> Record:
        classes = self._classes
        name = classes.name_of(label)
        written = self._names.get(came_as, name)
        sighting = Statement(classes.present_name(written), 0, 0, written, (path,) if path else ())
        return (sighting,) if sighting.name == name else decided((sighting,), name, classes)
