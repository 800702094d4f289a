"""What an update's images mean to a learner: which are new, which it knows, and which move."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kcl.errors import InputError, first_few
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.rows import Rows, name_digest
from kcl.learner.history import History, count_updates
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.images.known_files import UNKNOWN
from kcl.pipelines.sources import Data, Source, rows_by_value
from kcl.pipelines.streams.digests import rows_with, short_digests, short_originals, with_digests


def under_ids(source: Source, names: Sequence[str], state_ids: dict[str, int]) -> Source:
    """The source with a learner's class ids as labels, less the classes that it does not know."""
    return source.relabel(np.array([state_ids.get(name, -1) for name in names]))


def all_images(data: Data) -> Source:
    """The training images and then any test images, with their digests and their names."""
    splits = [data.train, data.test] if data.test else [data.train]
    return Source.join([with_digests(split).take(np.arange(len(split))) for split in splits])


def absolute(path: str | os.PathLike[str]) -> str:
    """So that it holds in another working directory. Links stay as they are."""
    return os.path.normpath(Path(path).expanduser().absolute())


def conflicting(digests: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mask of the images that come under several labels."""
    firsts = rows_with(digests, digests)
    return np.isin(firsts, firsts[labels != labels[firsts]])


def _no_rows() -> np.ndarray:
    return np.zeros(0, int)


@dataclass(frozen=True)
class Arrivals:
    """Each image of an update once, without those that came under several labels."""

    images: Source  # its labels are the ids that the classes will have
    rows: Rows  # as the catalogue will hold them
    found: np.ndarray  # each one's position in the catalogue, or -1
    new: np.ndarray
    moved: np.ndarray
    gaining_features: np.ndarray
    classes: Classes  # with the new ones
    new_names: list[str]
    copies: dict[int, list[str]]  # the names of each image that came several times, by its digest
    conflicts: list[dict[str, str]]  # the names and labels of each that came under several
    conflicting_digests: np.ndarray
    # In a sync, the rows whose files have gone, and those whose files now conflict.
    deleted: np.ndarray = field(default_factory=_no_rows)
    disputed: np.ndarray = field(default_factory=_no_rows)

    @classmethod
    def of(
        cls,
        data: Data,
        catalogue: Catalogue,
        history: History,
        *,
        keeps_paths: bool,
        keeps_features: bool,
        shapes_features: bool,
    ) -> "Arrivals":
        classes = catalogue.classes
        given = all_images(data)
        ids, unknown_names = _provisional_ids(data.class_names, classes)
        digests = short_digests(given)
        in_conflict = conflicting(digests, ids[given.labels])
        at = np.flatnonzero((rows_with(digests, digests) == np.arange(len(given))) & ~in_conflict)
        images = given.take(at)
        is_test = at >= len(data.train)
        rows = Rows.of(
            digests[at],
            originals=short_originals(images),
            files=images.file_digests(),
            labels=ids[images.labels],
            came_as=np.array([*map(name_digest, data.class_names)])[images.labels],
            updates=count_updates(history) + 1,
            held_out=is_test,
            shaped_features=shapes_features & ~is_test,
            paths=_paths_of(images) if keeps_paths else None,
        )
        found = catalogue.find(rows.digests)
        known = found >= 0
        moved = np.zeros(len(rows), bool)
        moved[known] = _continue_rows(rows, known, catalogue.rows[found[known]])
        bare = np.zeros(len(rows), bool)
        bare[known] = ~catalogue.has_features[found[known]]
        rows.held_out[_founders(rows, moved, classes)] = False
        new_names = _number_new_classes(rows, unknown_names, first=len(classes.names))

        repeated = _repeated(digests)
        return cls(
            images=replace(images, labels=rows.labels),
            rows=rows,
            found=found,
            new=~known & ~_known_as_a_whole(data, history, rows.labels),
            moved=moved,
            gaining_features=bare & keeps_features,
            classes=classes.adding(new_names),
            new_names=new_names,
            copies={
                int(digests[same[0]]): [given.name_of(row) for row in same]
                for same in repeated
                if not in_conflict[same[0]]
            },
            conflicts=[
                {given.name_of(row): data.class_names[given.labels[row]] for row in same}
                for same in repeated
                if in_conflict[same[0]]
            ],
            conflicting_digests=digests[in_conflict],
        )

    @property
    def changing(self) -> np.ndarray:
        return self.new | self.moved

    @property
    def entering(self) -> np.ndarray:
        """A mask of those that get a new row."""
        return self.changing | self.gaining_features

    @property
    def change_anything(self) -> bool:
        return bool(self.changing.any() or len(self.deleted) or len(self.disputed))

    @property
    def taught(self) -> Source:
        return self.images.take(np.flatnonzero(self.changing & ~self.rows.held_out))

    def making_room(self, catalogue: Catalogue) -> Change:
        """Takes out the rows that go, or that are about to be replaced."""
        noted = self.noted_in(catalogue).with_classes(self.classes)
        replaced = np.append(self.rows.digests[self.entering], noted.rows.digests[self.disputed])
        change = Change(catalogue, noted).unlearning(self.deleted)
        return change.to(change.after.only(~np.isin(change.after.rows.digests, replaced)))

    def noted_in(self, catalogue: Catalogue) -> Catalogue:
        """With the names and paths under which known images have come, if any differs.

        Their files' digests are noted too, but are no reason for a change by themselves.
        """
        known = self.found[self.found >= 0]
        now = self.rows[self.found >= 0]
        then = catalogue.rows[known]
        differs = (now.came_as != then.came_as) | (now.paths != then.paths)
        if self.entering.any() or differs.any():
            differs |= now.files != then.files
        if not differs.any():
            return catalogue
        now = now[differs]
        return catalogue.edited(
            known[differs],
            came_as=now.came_as,
            paths=now.paths,
            originals=now.originals,
            files=now.files,
        )


def _paths_of(source: Source) -> np.ndarray:
    origins = [None] * len(source) if source.origins is None else source.origins
    return np.array([absolute(each) if isinstance(each, str) else None for each in origins], object)


def _continue_rows(rows: Rows, known: np.ndarray, then: Rows) -> np.ndarray:
    """The known rows take over what lasts of their earlier ones. Returns which of them move."""
    came_as_before = rows.came_as[known] == then.came_as
    rows.labels[known] = np.where(came_as_before, then.labels, rows.labels[known])
    rows.updates[known] = then.updates
    rows.held_out[known] = then.held_out
    rows.shaped_features[known] = then.shaped_features
    from_no_file = rows.files[known] == UNKNOWN
    rows.files[known] = np.where(from_no_file, then.files, rows.files[known])
    rows.originals[known] = np.where(then.originals > 0, then.originals, rows.originals[known])
    moved = rows.labels[known] != then.labels
    keeps_path = then.paths.astype(bool) & ~(moved & rows.paths[known].astype(bool))
    rows.paths[known] = np.where(keeps_path, then.paths, rows.paths[known])
    return moved


def _provisional_ids(names: Sequence[str], classes: Classes) -> tuple[np.ndarray, list[str]]:
    """The id of each of these names, and the names that no class has had."""
    known = classes.ids_by_any_name
    unknown = [name for name in names if name not in known]
    refuse_look_alikes([*classes.ids, *unknown])
    ids = known | {name: label for label, name in enumerate(unknown, len(classes.names))}
    return np.array([ids[name] for name in names], np.int32), unknown


def _repeated(digests: np.ndarray) -> list[list[int]]:
    """The rows of each digest that occurs several times."""
    firsts = rows_with(digests, digests)
    repeated = np.flatnonzero(np.bincount(firsts)[firsts] > 1)
    return [repeated[rows].tolist() for rows in rows_by_value(firsts[repeated]).values()]


def _founders(rows: Rows, moved: np.ndarray, classes: Classes) -> np.ndarray:
    """A mask of the held-out images that move to a new class with nothing else to learn from."""
    taught = rows.labels[~rows.held_out]
    return moved & (rows.labels >= len(classes.names)) & ~np.isin(rows.labels, taught)


def _number_new_classes(rows: Rows, unknown_names: list[str], first: int) -> list[str]:
    """Gives consecutive ids to the new classes that have images, and returns their names."""
    new = rows.labels >= first
    present, numbers = np.unique(rows.labels[new], return_inverse=True)
    strays = np.setdiff1d(present, rows.labels[~rows.held_out])
    if len(strays):
        names = [repr(unknown_names[label - first]) for label in strays]
        raise InputError(f"There are test images but no training images of {first_few(names)}.")
    rows.labels[new] = first + numbers
    return [unknown_names[label - first] for label in present]


def _known_as_a_whole(data: Data, history: History, labels: np.ndarray) -> np.ndarray:
    """Format 1 kept no digest of an image, but a fingerprint of each update's data."""
    known = np.zeros(len(labels), bool)
    for entry in history:
        if entry.get("fingerprint") == data.fingerprint and "scores" not in entry:
            known |= np.isin(labels, entry["ids"])
    return known
