"""Saving a learner as a version, and which earlier versions may stay beside it."""

import contextlib
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kcl.errors import InputError
from kcl.learner import stored_form
from kcl.learner.learner_state import Deletion, LearnerState
from kcl.store.atomic import Damaged
from kcl.store.versions import BACKBONE, NewFile, Store, StoredFile, Version, page_name

_DELETING = ("unlearn", "forget")


@dataclass(frozen=True)
class Saved:
    """The version that a learner last saved or loaded."""

    folder: Path
    number: int
    revision: str  # unique, where another folder has the same numbers
    events: int  # the length of its history, to which every change adds
    deletions: int  # how many of the learner's own the folder has had
    files: weakref.WeakKeyDictionary[Any, StoredFile]  # by what they hold

    @classmethod
    def of(cls, state: LearnerState, version: Version) -> "Saved":
        files = weakref.WeakKeyDictionary[Any, StoredFile]()
        stored = version.stored_files()
        for name, file in stored_form.files_of(state).items():
            if file.holds is not None and name in stored:
                files[file.holds] = stored[name]
        return cls(
            folder=version.path.parents[1].resolve(),
            number=version.number,
            revision=version.description()["revision"],
            events=len(state.history),
            deletions=len(state.deletions),
            files=files,
        )

    def file_holding(self, content: object | None) -> StoredFile | None:
        return None if content is None else self.files.get(content)


def save(
    state: LearnerState,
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
            if earlier[0].summary()["revision"] not in replaceable:
                raise InputError(
                    f"{store.path} holds a version that this learner did not start from. Load "
                    "that one and learn again, save elsewhere, or pass overwrite=True."
                )
        keep = keep_versions or store.versions_to_keep()
        kept = _free_of_deleted(earlier, state, last)[: keep - 1]
        files = {
            name: NewFile(file.write, same_as=last.file_holding(file.holds) if last else None)
            for name, file in stored_form.files_of(state).items()
        }
        header = {"revision": uuid.uuid4().hex, "keep_versions": keep}
        version = store.add(stored_form.description_of(state) | header, files, kept=kept)
        saved = Saved.of(state, version)
    state.method.image_encoder.frozen_pass.note_file(version.digest_of(BACKBONE))
    return saved


def _free_of_deleted(
    versions: list[Version], state: LearnerState, last: Saved | None
) -> list[Version]:
    """Those that hold nothing of what the learner has unlearned or forgotten."""
    if last is None and _has_unknown_deletions(versions, state):
        return []
    deletions = state.deletions[last.deletions if last else 0 :]
    if not deletions:
        return versions
    search = _Search(deletions, state)
    return [version for version in versions if not search.may_find_in(version)]


def _has_unknown_deletions(versions: list[Version], state: LearnerState) -> bool:
    """Whether the learner was loaded from elsewhere, after deletions that this folder never had."""
    had = [entry for version in versions for entry in version.summary().get("history", [])]
    deleting = [
        entry
        for entry in state.history[: state.loaded_events]
        if entry["action"] in _DELETING or entry.get("removed")
    ]
    return any(entry not in had for entry in deleting)


class _Search:
    def __init__(self, deletions: Sequence[Deletion], state: LearnerState) -> None:
        digests = np.concatenate([deletion.digests for deletion in deletions])
        self._digests = digests[state.catalogue.find(digests) < 0]  # some may have come again
        self._classes = frozenset().union(*(deletion.classes for deletion in deletions))
        self._forgotten = frozenset().union(*(deletion.forgotten for deletion in deletions))
        self._pages: dict[str, bool] = {}  # by their digests, since versions share them

    def may_find_in(self, version: Version) -> bool:
        with contextlib.suppress(Damaged):
            return self._in_classes(version.description()) or self._in_rows(version)
        return True

    def _in_classes(self, stored: dict[str, Any]) -> bool:
        ids = stored["former_names"] | {name: i for i, name in enumerate(stored["classes"]) if name}
        untraced = set(stored["untraced"])
        without_rows = {name for name, label in ids.items() if label in untraced}
        return bool(self._forgotten & ids.keys() or self._classes & without_rows)

    def _in_rows(self, version: Version) -> bool:
        stored = version.description()
        if stored["format_version"] < 3:
            return len(stored_form.read_catalogue(version).holding(self._digests)) > 0
        for name in map(page_name, range(stored["pages"])):
            digest = version.digest_of(name)
            if digest not in self._pages:
                self._pages[digest] = bool(np.isin(version.page_digests(name), self._digests).any())
            if self._pages[digest]:
                return True
        return False
