"""Saving a learner as a version, and which earlier versions may stay beside it."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kcl.errors import InputError
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Erasure
from kcl.learner.catalogue.identity import find_photos
from kcl.learner.catalogue.origins import Origins
from kcl.learner.catalogue.rows import Rows
from kcl.learner.history import History
from kcl.learner.results import example_id
from kcl.learner.snapshot import Snapshot
from kcl.learner.storage.described import classes_of
from kcl.learner.storage.files import description_of, files_of
from kcl.learner.storage.pages import RowReader
from kcl.store import unsaved
from kcl.store.atomic import Damaged
from kcl.store.description import FORMAT_VERSION, Description
from kcl.store.versions import BACKBONE, NewFile, Store, StoredFile, Version

_DELETING = ("unlearn", "forget")


@dataclass(frozen=True)
class Saved:
    """The version that a learner last saved or loaded."""

    folder: Path
    number: int
    revision: str  # unique, where another folder has the same numbers
    events: int  # the length of its history, to which every change adds
    erasures: int  # how many of the learner's own the folder has had
    files: weakref.WeakKeyDictionary[Any, StoredFile]  # by what they hold

    @classmethod
    def of(cls, snapshot: Snapshot, version: Version) -> "Saved":
        files = weakref.WeakKeyDictionary[Any, StoredFile]()
        stored = version.stored_files()
        for name, file in files_of(snapshot).items():
            is_as_written = name == BACKBONE or version.description.format_version == FORMAT_VERSION
            if file.holds is not None and name in stored and is_as_written:
                files[file.holds] = stored[name]
        return cls(
            folder=version.path.parents[1].resolve(),
            number=version.number,
            revision=version.revision,
            events=len(snapshot.history),
            erasures=len(snapshot.erasures),
            files=files,
        )

    def file_holding(self, content: object | None) -> StoredFile | None:
        return None if content is None else self.files.get(content)


def save(
    snapshot: Snapshot,
    store: Store,
    *,
    last: Saved | None,
    replaceable: set[str] | None,
    keep_versions: int | None,
) -> Saved:
    """Adds a version on top of one of these revisions, or of any."""
    if last is not None and last.folder != store.path.resolve():
        last = None  # a copy elsewhere must not be damaged together with this one
    with store.locked():
        earlier = store.versions()[::-1]
        if earlier and replaceable is not None:  # noqa: SIM102
            if earlier[0].revision not in replaceable:
                raise InputError(
                    f"{store.path} holds a version that this learner did not start from. Load "
                    "that one and learn again, save elsewhere, or pass overwrite=True."
                )
        keep = keep_versions or store.versions_to_keep()
        kept = _free_of_deleted(earlier, snapshot, last)[: keep - 1]
        files = {
            name: NewFile(file.write, same_as=last.file_holding(file.holds) if last else None)
            for name, file in files_of(snapshot).items()
        }
        description = replace(
            description_of(snapshot, store.path),
            keep_versions=keep,
            earlier_events=last.events if last else 0,
            restores=_restored(earlier, snapshot, last),
        )
        _erase_unsaved_changes(store, snapshot.erasures[last.erasures if last else 0 :])
        version = store.add(description.to_json(), files, kept=kept)
        saved = Saved.of(snapshot, version)
    snapshot.model.encoder.frozen_pass.note_file(version.digest_of(BACKBONE))
    return saved


def _erase_unsaved_changes(store: Store, erasures: Sequence[Erasure]) -> None:
    if not erasures:
        return
    rows = Rows.join([erasure.rows for erasure in erasures])
    unsaved.erase(store.path, {*map(example_id, [*rows.digests, *rows.pixels])})


def _restored(newest_first: list[Version], snapshot: Snapshot, last: Saved | None) -> int | None:
    """Returns the older version that was loaded and is saved unchanged, if that is the case."""
    if last is None or last.events != len(snapshot.history):
        return None
    for version in newest_first[1:]:
        if version.revision == last.revision:
            return version.stated("restores") or version.number
    return None


def doomed_versions(snapshot: Snapshot, last: Saved | None) -> list[int]:
    """Lists the versions of the learner's folder that hold what it has erased."""
    versions = Store(last.folder).versions() if last else []
    free = _free_of_deleted(versions, snapshot, last)
    return [version.number for version in versions if version not in free]


def older_catalogues(last: Saved | None) -> Iterator[tuple[Catalogue, History]]:
    """Yields the rows and the history of each whole version in the learner's folder."""
    reader = RowReader()
    places: Origins = {}  # the newest of each source, where its files are named today
    for version in Store(last.folder).versions()[::-1] if last else []:
        with contextlib.suppress(Damaged):
            catalogue = reader.catalogue_of(version)
            kinds = {number: origin.kind for number, origin in catalogue.origins.items()}
            moved = {
                number: origin
                for number, origin in places.items()
                if kinds.get(number) == origin.kind
            }
            yield catalogue, version.description.history
            if not moved.items() <= catalogue.origins.items():
                yield catalogue.with_classes(catalogue.classes, catalogue.origins | moved), []
            places = catalogue.origins | places


def _free_of_deleted(
    versions: list[Version], snapshot: Snapshot, last: Saved | None
) -> list[Version]:
    """Selects those that hold nothing of what the learner has unlearned or forgotten."""
    if last is None and _has_unknown_erasures(versions, snapshot):
        return []
    erasures = snapshot.erasures[last.erasures if last else 0 :]
    if not erasures:
        return versions
    search = _Search(erasures, snapshot)
    return [version for version in versions if not search.may_find_in(version)]


def _has_unknown_erasures(versions: list[Version], snapshot: Snapshot) -> bool:
    """Tells whether it was loaded from elsewhere, after erasures that this folder never had."""
    had = [entry for version in versions for entry in version.stated("history", if_damaged=[])]
    deleting = [
        entry
        for entry in snapshot.history[: snapshot.loaded_events]
        if entry["action"] in _DELETING and entry.get("images") != 0
    ]
    return any(entry not in had for entry in deleting)


class _Search:
    def __init__(self, erasures: Sequence[Erasure], snapshot: Snapshot) -> None:
        self._rows = Rows.join([erasure.lost_from(snapshot.catalogue) for erasure in erasures])
        self._classes = frozenset().union(*(erasure.classes for erasure in erasures))
        self._forgotten = frozenset().union(*(erasure.forgotten for erasure in erasures))
        self._reader = RowReader()

    def may_find_in(self, version: Version) -> bool:
        with contextlib.suppress(Damaged):
            return self._in_classes(version.description) or self._in_rows(version)
        return True

    def _in_classes(self, stored: Description) -> bool:
        classes = classes_of(stored)
        without_rows = classes.all_names(classes.unrecorded)
        return bool(
            self._forgotten & classes.ids_by_any_name.keys() or self._classes & without_rows
        )

    def _in_rows(self, version: Version) -> bool:
        return bool((find_photos(self._reader.catalogue_of(version).rows, self._rows) >= 0).any())
