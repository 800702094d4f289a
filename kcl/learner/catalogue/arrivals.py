"""What an update's images mean to a catalogue: which are new, which it knows, and which move."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.identity import ids_of
from kcl.learner.catalogue.rows import SET_ASIDE, Rows
from kcl.pipelines.sources import Source

ABSENT = -2  # in place of the label of a photo that has no row


def under_ids(source: Source, names: Sequence[str], ids: dict[str, int]) -> Source:
    """Gives a source a learner's class ids as labels, less the classes that it does not know."""
    return source.relabel(np.array([ids.get(name, -1) for name in names]))


def labels_in(catalogue: Catalogue, ids: np.ndarray) -> np.ndarray:
    return np.append(catalogue.rows.labels, ABSENT)[catalogue.find(ids)]


@dataclass(frozen=True)
class Arrivals:
    """An update's photos, and the catalogue with them. New rows have no features yet."""

    images: Source  # each photo once, with its id
    before: Catalogue
    after: Catalogue
    # The names and the labels of each image that came several times, by its id.
    repeated: dict[int, list[tuple[str, str]]] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Rows:
        return self.after.rows[self.after.find(ids_of(self.images))]

    @cached_property
    def former_labels(self) -> np.ndarray:
        return labels_in(self.before, ids_of(self.images))

    @property
    def new(self) -> np.ndarray:
        return self.former_labels == ABSENT

    @property
    def changing(self) -> np.ndarray:
        """Marks the images that get a class, or another one."""
        return (self.rows.labels != SET_ASIDE) & (self.rows.labels != self.former_labels)

    @cached_property
    def later_labels(self) -> np.ndarray:
        """For each row that was there before, its label now."""
        return labels_in(self.after, self.before.rows.digests)

    @property
    def leaving(self) -> np.ndarray:
        """The positions before of the rows that lose their class."""
        labels = self.before.rows.labels
        return np.flatnonzero((labels != SET_ASIDE) & (labels != self.later_labels))

    @property
    def change_anything(self) -> bool:
        return bool(self.changing.any() or len(self.leaving))

    @property
    def new_names(self) -> list[str]:
        return [name for name in self.after.classes.names[len(self.before.classes.names) :] if name]

    def take(self, marked: np.ndarray) -> Source:
        return replace(self.images, labels=self.rows.labels).take(np.flatnonzero(marked))

    @property
    def taught(self) -> Source:
        return self.take(self.changing & ~self.rows.held_out)

    @cached_property
    def _in_conflict(self) -> dict[int, bool]:
        present_name = self.before.classes.present_name
        return {
            digest: len({present_name(label) for _, label in copies}) > 1
            for digest, copies in self.repeated.items()
        }

    @property
    def copies(self) -> dict[int, list[str]]:
        return {
            digest: [name for name, _ in copies]
            for digest, copies in self.repeated.items()
            if not self._in_conflict[digest]
        }

    @property
    def conflicts(self) -> list[dict[str, str]]:
        """The images that came under several labels, unless a decision has settled that."""
        ids = np.array([digest for digest, yes in self._in_conflict.items() if yes], np.uint64)
        unsettled = ids[labels_in(self.after, ids) == SET_ASIDE]
        return [dict(self.repeated[digest]) for digest in unsettled.tolist()]
