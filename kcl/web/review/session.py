"""The newest version of a learner, its new photos, and what a person has decided about them."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kcl.errors import InputError
from kcl.learner.learner import Learner, start_of
from kcl.learner.snapshot import Snapshot, Untaught
from kcl.learner.unlabelled import Embedder
from kcl.pipelines.datasets.names import normalize, spelled_as_in
from kcl.pipelines.images.known_files import last_change
from kcl.store import unsaved
from kcl.store.unsaved import Decision, Unsaved
from kcl.store.versions import UNSAVED, Store
from kcl.web.review.cards import Card
from kcl.web.review.changes import Change
from kcl.web.review.findings import Findings
from kcl.web.review.new_photos import Group, NewPhotos
from kcl.web.review.pile import Pile

_MOST_UNDONE = 100


@dataclass(frozen=True, eq=False)
class State:
    """All that one page shows. It never changes."""

    learner: Learner
    revision: str | None
    findings: Findings | None  # None before any class is known
    new: NewPhotos
    unsaved: Unsaved

    @property
    def start(self) -> Snapshot | Untaught:
        return start_of(self.learner)

    def find(self, key: str) -> Card | None:
        """Only the learner's photos and the new ones have a key."""
        return (self.findings and self.findings.find(key)) or self.new.find(key)

    @cached_property
    def changes(self) -> dict[str, Change]:
        changes = {}
        for key, decision in self.unsaved.decisions.items():
            card = self.find(key)
            was_skipped = decision.is_new and decision.label is None
            if not (was_skipped and card and not card.is_new):  # it has been taught since
                changes[key] = Change.of(key, decision, card, self.start.classes)
        return changes

    @cached_property
    def to_save(self) -> list[Change]:
        return [change for change in self.changes.values() if not change.is_skip]

    @cached_property
    def class_names(self) -> list[str]:
        """With those that unsaved changes bring."""
        chosen = (change.label for change in self.to_save if not change.problem)
        return list(dict.fromkeys([*self.start.classes.ids, *filter(None, chosen)]))

    @cached_property
    def groups(self) -> list[Group]:
        return self.new.groups({key: change.label for key, change in self.changes.items()})


class Session:
    """`untaught` stands in for the learner until its folder has a version."""

    def __init__(
        self,
        store: Store,
        method: str | None = None,
        files: Sequence[str] = (),
        untaught: Learner | None = None,
    ) -> None:
        self.store = store
        self.method = method
        self.turn = threading.RLock()
        self._files = files
        self._undoing: deque[dict[str, Decision | None]] = deque(maxlen=_MOST_UNDONE)
        self._pile: Pile | None = None
        self._findings: Findings | None = None
        self._state: State | None = None
        self._unsaved_as_of: tuple[int, ...] | None = None
        self._unsaved = unsaved.read(store.path)
        if untaught is None:
            self._load()
        else:
            self.go_on_from(untaught, revision=None)

    @property
    def pile(self) -> Pile:
        assert self._pile is not None
        return self._pile

    def close(self) -> None:
        self.pile.stop()
        if self._findings:
            self._findings.abandon()

    def _newest_revision(self) -> str | None:
        versions = self.store.versions()
        return versions[-1].revision if versions else None

    def _load(self) -> None:
        revision = self._newest_revision()
        self.go_on_from(Learner.load(self.store.path, method=self.method), revision)

    def go_on_from(self, learner: Learner, revision: str | None) -> None:
        start = start_of(learner)
        if self._findings:
            self._findings.abandon()
        self._learner = learner
        self._revision = revision
        self._findings = Findings(start) if isinstance(start, Snapshot) else None
        self._undoing.clear()
        self._pile = Pile(
            self._files,
            Embedder.of(start, self._files),
            start.catalogue,
            caches_features=start.may_cache_features,
            earlier=self._pile,
        )

    def state(self) -> State:
        """Takes in what has happened since: other programs' versions, decisions and photos."""
        with self.turn:
            if self._newest_revision() != self._revision:
                self._load()
            as_of = last_change(str(self.store.path / UNSAVED))
            if as_of != self._unsaved_as_of:
                self._unsaved_as_of = as_of
                self._unsaved = unsaved.read(self.store.path)
            last = self._state
            new = NewPhotos(start_of(self._learner), self.pile.photos)
            if last and last.learner is self._learner and len(last.new.photos) == len(new.photos):
                if last.unsaved is self._unsaved:
                    return last
                new = last.new
            self._state = State(self._learner, self._revision, self._findings, new, self._unsaved)
            return self._state

    def label(self, cards: Sequence[Card], typed: str) -> None:
        """Gives photos a class. For one that is in that class, it takes any change back."""
        with self.turn:
            state = self.state()
            name = state.start.classes.present_name(normalize(typed.strip()))
            name = spelled_as_in(state.class_names, name)
            self._decide(
                {
                    card.key: None if card.label == name else _decision(state, card, name)
                    for card in cards
                }
            )

    def remove(self, cards: Sequence[Card]) -> None:
        with self.turn:
            state = self.state()
            self._decide({card.key: _decision(state, card, None) for card in cards})

    def undo(self, keys: Sequence[str]) -> None:
        with self.turn:
            self._decide(dict.fromkeys(keys))

    def undo_last(self) -> list[str]:
        """Puts the photos of the last action back as they were, and returns their keys."""
        with self.turn:
            self.state()
            if not self._undoing:
                raise InputError("There is nothing to undo. Select a photo to undo its change.")
            earlier = self._undoing.pop()
            self._write(earlier)
            return list(earlier)

    def _decide(self, decisions: dict[str, Decision | None]) -> None:
        self._undoing.append(self._write(decisions))

    def _write(self, decisions: dict[str, Decision | None]) -> dict[str, Decision | None]:
        """Returns the decisions that these have replaced."""
        with unsaved.editing(self.store.path) as stored:
            earlier = {key: stored.decisions.pop(key, None) for key in decisions}
            stored.decisions |= {key: each for key, each in decisions.items() if each}
        return earlier


def _decision(state: State, card: Card, name: str | None) -> Decision:
    start = state.start
    if isinstance(start, Snapshot) and not card.is_new:
        start.fit.require_exact("Correcting an example")
    return Decision(
        label=name,
        is_new=card.is_new,
        path=card.path if card.is_new else None,
        file=card.file if card.is_new else 0,
        had_class=name in start.classes.ids,
        renames=len(start.classes.renames),
    )
