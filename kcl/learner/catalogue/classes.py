"""A learner's classes, and the names that they have had."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kcl.errors import InputError, did_you_mean
from kcl.pipelines.datasets.names import normalize, refuse_look_alikes
from kcl.pipelines.limits import check_limit


@dataclass(frozen=True)
class Classes:
    """A class keeps its id for good. Labels are these ids."""

    names: tuple[str | None, ...] = ()  # by id; None once a class has gone
    former: dict[str, int] = field(default_factory=dict)  # the ids by former name
    unrecorded: frozenset[int] = frozenset()  # they have learned images that have no row
    renames: tuple[tuple[str, str], ...] = ()  # and merges of classes, oldest first

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.names) if name is not None}

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([*self.ids.values()], int)

    @cached_property
    def ids_by_any_name(self) -> dict[str, int]:
        return self.former | self.ids

    def id_of(self, name: str) -> int:
        name = normalize(name)
        if name not in self.ids:
            raise InputError(f"There is no class {name!r}.{did_you_mean(name, [*self.ids])}")
        return self.ids[name]

    def name_of(self, label: int) -> str:
        return str(self.names[label])

    def present_name(self, name: str) -> str:
        """Returns the name of the class that an image joins if it comes under this name."""
        return self.name_of(self.former[name]) if name in self.former else name

    def name_since(self, name: str, renames: int) -> str:
        """Returns today's name of the class that had this one after so many renames."""
        for old, new in self.renames[renames:]:
            name = new if name == old else name
        return name

    def all_names(self, labels: Iterable[int]) -> frozenset[str]:
        """Returns the present and the former names of these classes."""
        wanted = set(labels)
        return frozenset(name for name, label in self.ids_by_any_name.items() if label in wanted)

    def adding(self, names: Sequence[str]) -> "Classes":
        refuse_look_alikes([*self.ids, *names])
        check_limit("classes", len(self.ids) + len(names))
        former = {name: label for name, label in self.former.items() if name not in names}
        return replace(self, names=(*self.names, *names), former=former)

    def without(self, labels: Iterable[int]) -> "Classes":
        gone = set(labels)
        return replace(
            self,
            names=tuple(None if label in gone else name for label, name in enumerate(self.names)),
            former={name: label for name, label in self.former.items() if label not in gone},
            unrecorded=self.unrecorded - gone,
        )

    def renaming(self, label: int, name: str) -> "Classes":
        others = [other for other, its_id in self.ids.items() if its_id != label]
        if name in others:
            raise InputError(f"There is a class {name!r} already. Choose another name.")
        refuse_look_alikes([*others, name])
        former = self.former | {self.name_of(label): label}
        former.pop(name, None)
        names = (*self.names[:label], name, *self.names[label + 1 :])
        renames = (*self.renames, (self.name_of(label), name))
        return replace(self, names=names, former=former, renames=renames)

    def merging(self, label: int, into: int) -> "Classes":
        """Hands a class's names to another, and removes it."""
        if label == into:
            raise InputError("A class cannot be merged into itself. Name two classes.")
        former = self.former | dict.fromkeys(sorted(self.all_names([label])), into)
        unrecorded = frozenset(into if each == label else each for each in self.unrecorded)
        renames = (*self.renames, (self.name_of(label), self.name_of(into)))
        return Classes(self.names, former, unrecorded, renames).without([label])
