"""Taking one source's labelled data into a catalogue."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from kcl.errors import InputError, first_few
from kcl.learner.catalogue.arrivals import Arrivals
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.identity import DIGESTS, rows_of, under_known_ids
from kcl.learner.catalogue.labelling import restated
from kcl.learner.catalogue.moving import recognised
from kcl.learner.catalogue.origins import Origin
from kcl.learner.catalogue.rows import Rows, objects
from kcl.learner.catalogue.sighting import Visit
from kcl.learner.catalogue.statements import Record, Statement, class_of
from kcl.learner.catalogue.syncing import without_lost_files
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.sources import Data, Source, rows_by_value
from kcl.pipelines.streams.digests import rows_with, with_digests


def all_images(data: Data) -> Source:
    """Joins the training images and any test images, with their digests and their names."""
    splits = [data.train, data.test] if data.test else [data.train]
    return Source.join([with_digests(split).take(np.arange(len(split))) for split in splits])


@dataclass(frozen=True)
class Delivery:
    """Labelled data from one source, with the ids that its images have in a catalogue."""

    catalogue: Catalogue
    data: Data
    origin: Origin
    images: Source
    rows: Rows  # one for each of the images, of which several may be one photo
    paths: list[str | None]  # from the source's folder

    @classmethod
    def of(cls, data: Data, origin: Origin, catalogue: Catalogue) -> "Delivery":
        classes = catalogue.classes
        refuse_look_alikes([*classes.ids, *map(classes.present_name, data.class_names)])
        images = all_images(data)
        files = images.paths()
        rows = replace(
            under_known_ids(rows_of(images), catalogue.rows, by_file=False),
            groups=objects([data.groups.get(file or "") for file in files]),
            held_out=np.arange(len(images)) >= len(data.train),
        )
        paths = [origin.relative(file) if file and origin.place else None for file in files]
        return cls(catalogue, data, origin, replace(images, ids=rows.digests), rows, paths)

    def only(self, marked: np.ndarray) -> "Delivery":
        at = np.flatnonzero(marked)
        paths = [self.paths[row] for row in at]
        return replace(self, images=self.images.take(at), rows=self.rows[at], paths=paths)

    def arrivals(self, update: int, *, shapes_features: bool, syncing: bool) -> Arrivals:
        """Takes the data in, as the update with this number."""
        digests = self.rows.digests
        found = self.catalogue.find(digests)
        firsts = rows_with(digests, digests)
        once = np.flatnonzero(firsts == np.arange(len(digests)))
        repeats = np.flatnonzero(np.bincount(firsts)[firsts] > 1)
        copies = {
            first: repeats[rows].tolist() for first, rows in rows_by_value(firsts[repeats]).items()
        }

        known = zip(
            self.catalogue.rows.records[found[found >= 0]],
            objects(self.paths)[found >= 0],
            strict=True,
        )
        catalogue, source, copied = recognised(
            self.catalogue,
            self.origin,
            known=((record, path) for record, path in known if path),
            size=len(digests) if syncing else None,
        )
        records = dict(without_lost_files(catalogue, source, digests, self.data)) if syncing else {}
        visit = Visit(source, catalogue.origins, catalogue.classes, copied)
        records |= self._records(catalogue, visit, once, copies, update)

        new = self.rows[once[found[once] < 0]]
        new = replace(
            new,
            updates=np.full(len(new), update, np.int32),
            shaped_features=~new.held_out & shapes_features,
        )
        catalogue = self._with_news(catalogue, once[found[once] >= 0], has_changes=bool(records))
        order = [*map(catalogue.classes.present_name, self.data.class_names)]
        after = restated(catalogue + Catalogue.of(new), records, order)
        _refuse_classes_without_training(after, new.digests[new.held_out])

        def described(row: int) -> tuple[str, str]:
            return self.images.name_of(row), self.data.class_names[self.images.labels[row]]

        repeated = {int(digests[first]): [*map(described, rows)] for first, rows in copies.items()}
        return Arrivals(self.images.take(once), self.catalogue, after, repeated)

    def _records(
        self,
        catalogue: Catalogue,
        visit: Visit,
        once: np.ndarray,
        copies: dict[int, list[int]],
        update: int,
    ) -> dict[int, Record]:
        """Returns the records that differ now."""
        classes = catalogue.classes
        written = [self.data.class_names[label] for label in self.images.labels.tolist()]

        def sighting(name: str, paths: tuple[str, ...]) -> Statement:
            present = classes.present_name(name)
            return Statement(present, len(classes.renames), visit.source, name, paths, update)

        @functools.cache  # so that a million arrays share a few records
        def without_a_file(name: str) -> Record:
            return (sighting(name, ()),)

        def shown(rows: list[int]) -> Record:
            if len(rows) == 1 and self.paths[rows[0]] is None:
                return without_a_file(written[rows[0]])
            by_class: dict[str, list[int]] = {}
            for row in rows:
                by_class.setdefault(classes.present_name(written[row]), []).append(row)
            return tuple(
                sighting(written[alike[0]], tuple(filter(None, (self.paths[i] for i in alike))))
                for alike in by_class.values()
            )

        records = {}
        digests = self.rows.digests[once]
        for row, digest, at in zip(
            once.tolist(), digests.tolist(), catalogue.find(digests).tolist(), strict=True
        ):
            now = shown(copies.get(row, [row]))
            if at < 0:
                records[digest] = now
                continue
            earlier = catalogue.rows.records[at]
            record = visit.record_after(earlier, now)
            if record != earlier:
                records[digest] = record
        return records

    def _with_news(self, catalogue: Catalogue, known: np.ndarray, has_changes: bool) -> Catalogue:
        """Notes known photos' groups and, beside other changes, their digests."""
        now = self.rows[known]
        at = catalogue.find(now.digests)
        then = catalogue.rows[at]
        columns = {"groups": np.where(now.groups.astype(bool), now.groups, then.groups)}
        if has_changes:
            for name in DIGESTS:
                newer, older = (now, then) if name == "files" else (then, now)
                values = getattr(newer, name)
                columns[name] = np.where(values != 0, values, getattr(older, name))
        differs = np.any(
            [values != getattr(then, name) for name, values in columns.items()], axis=0
        )
        if not differs.any():
            return catalogue
        return catalogue.edited(at[differs], **{n: each[differs] for n, each in columns.items()})


def _refuse_classes_without_training(catalogue: Catalogue, tested: np.ndarray) -> None:
    rows = catalogue.rows[catalogue.find(tested)]
    names = {class_of(record, catalogue.classes) for record in rows.records[rows.labels < 0]}
    strays = sorted(repr(name) for name in names if name)
    if strays:
        raise InputError(f"There are test images but no training images of {first_few(strays)}.")
