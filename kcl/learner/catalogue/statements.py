"""What sources and people have said about a photo, and the label that follows from it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kcl.learner.catalogue.classes import Classes


class Statement(NamedTuple):
    """A sighting of a photo in a source, or a person's decision about it."""

    name: str | None  # of the class at that time; None decides that it is not to be learned
    renames: int  # how many the learner had had at that time
    source: int | None = None  # None for a decision
    written: str | None = None  # the name that the source gives, which may be a former one
    paths: tuple[str, ...] = ()  # of its files, from the source's folder
    update: int = 0  # the number of the update that brought it, or 0
    replaced_in: int = 0  # the update in which its source said otherwise; it is kept to undo that

    @property
    def stands(self) -> bool:
        return not self.replaced_in

    @property
    def is_sighting(self) -> bool:
        return self.source is not None and self.stands

    def meaning(self, classes: Classes) -> str | None:
        """Returns today's name of its class."""
        return self.name and classes.name_since(self.name, self.renames)

    def repeats(self, other: "Statement", classes: Classes) -> bool:
        """Tells whether two sightings name one class, in one spelling or under two of its names."""
        return self.written == other.written or self.meaning(classes) == other.meaning(classes)


Record = tuple[Statement, ...]  # about one photo, the newest last


def sightings_in(record: Record) -> list[Statement]:
    return [statement for statement in record if statement.is_sighting]


def is_removed(record: Record) -> bool:
    return any(statement.name is None for statement in record)


def classes_named(record: Record, classes: Classes) -> list[str]:
    """Lists the classes that the newest statement's source names. Several are a conflict."""
    standing = [statement for statement in record if statement.stands]
    newest = [each for each in standing if each.source == standing[-1].source]
    return [name for name in dict.fromkeys(each.meaning(classes) for each in newest) if name]


def class_of(record: Record, classes: Classes) -> str | None:
    """Returns the photo's class, or None if it is removed, in conflict or in no source."""
    if is_removed(record) or not sightings_in(record):
        return None
    named = classes_named(record, classes)
    return named[0] if len(named) == 1 else None


def decided(record: Record, name: str | None, classes: Classes) -> Record:
    """Adds a decision, in place of any earlier one."""
    sightings = (statement for statement in record if statement.source is not None)
    return (*sightings, Statement(name, len(classes.renames)))


def sighted(
    record: Record, now: Sequence[Statement], earlier: Iterable[Statement], classes: Classes
) -> Record:
    """Replaces what a source said `earlier` about a photo by what it says `now`.

    A sighting that repeats an earlier one says nothing new, and so keeps that one's place.
    """
    statements = list(record)
    unmatched = list(earlier)
    for new in now:
        old = next((each for each in unmatched if new.repeats(each, classes)), None)
        if old is None:
            statements.append(new)
            continue
        unmatched.remove(old)
        if new.paths or not old.paths:
            old_place = statements.index(old)
            statements[old_place] = old._replace(source=new.source, paths=new.paths)
    update = now[0].update
    for old in unmatched:
        place = statements.index(old)
        statements[place : place + 1] = [old._replace(replaced_in=update)] if update else []
    return tuple(statements)


def echoed(record: Record, old: Statement, new: Statement) -> Record:
    """Adds another source's sighting beside the one that it repeats, so that it says nothing."""
    place = record.index(old)
    echo = old._replace(source=new.source, written=new.written, paths=new.paths)
    return (*record[:place], echo, *record[place:])


def without_update(record: Record, update: int) -> Record:
    """Takes back what an update said, and lets what it replaced stand again."""
    undone = {each.source: each for each in record if each.update == update}
    statements = []
    for statement in record:
        successor = undone.get(statement.source, statement._replace(replaced_in=0))
        if statement.replaced_in == update:
            statements.append(
                statement._replace(replaced_in=successor.replaced_in, paths=successor.paths)
            )
        elif statement.update != update:
            statements.append(statement)
    return tuple(statements)
