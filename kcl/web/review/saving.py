"""Showing the effect of the unsaved changes, and making one version of them."""

import secrets
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from kcl.encoders.encoder import sharing_features
from kcl.errors import InputError
from kcl.learner.learner import Learner
from kcl.learner.results import Scores
from kcl.pipelines import progress
from kcl.pipelines.images.known_files import last_change
from kcl.store import unsaved
from kcl.web.review.changes import Change, made_where_possible
from kcl.web.review.session import Session, State


@dataclass(frozen=True)
class Preview:
    edition: str  # by which the Save button names what the person has seen
    state: State
    learner: Learner  # with the changes that can be made
    changes: list[Change]
    scores: Scores

    @property
    def made(self) -> list[Change]:
        return [change for change in self.changes if not change.problem]


class Saving:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._worker = ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._newest: tuple[list[object], Future[Preview]] | None = None
        self._saved: dict[str, int] = {}  # the version that each edition became
        self.progress = ""

    def preview(self, state: State) -> Future[Preview]:
        """Starts to make the changes to a copy, unless that has been done for the same ones."""
        stamp = _stamp(state)
        with self._lock:
            if self._newest is None or self._newest[0] != stamp:
                if self._newest:
                    self._newest[1].cancel()
                self._newest = stamp, self._worker.submit(self._tried, state)
            return self._newest[1]

    def _tried(self, state: State) -> Preview:
        def note(title: str, *, done: int, total: int) -> None:
            self.progress = f"{title}: {done:,} of {total:,}"

        self.progress = ""
        changes = [change.checked() for change in state.to_save]
        refused = [change for change in changes if change.problem]
        possible = [change for change in changes if not change.problem]
        with progress.listening(note), sharing_features(state.start.may_cache_features):
            learner, tried = made_where_possible(state.learner, possible)
        return Preview(
            edition=secrets.token_hex(8),
            state=state,
            learner=learner,
            changes=sorted([*refused, *reversed(tried)], key=lambda change: not change.problem),
            scores=learner.evaluate() if learner.class_names else Scores(),
        )

    def save(self, edition: str) -> int:
        """Saves only what the person has seen the effect of, and once. Returns its version."""
        session = self._session
        with session.turn:
            if edition not in self._saved:
                preview = self.preview(session.state())
                if not preview.done() or preview.result().edition != edition:
                    raise InputError("The changes or the learner are no longer those shown.")
                self._saved[edition] = self._save(preview.result())
            return self._saved[edition]

    def _save(self, preview: Preview) -> int:
        store = self._session.store
        learner = preview.learner
        if learner.version is None:  # it has a number if all the changes had been made already
            learner.save(store.path)
        assert learner.version is not None
        with unsaved.editing(store.path) as stored:
            stored.erased = 0
            for key in (change.card.key for change in preview.made):
                if stored.decisions.get(key) == preview.state.unsaved.decisions[key]:
                    del stored.decisions[key]
        self._session.go_on_from(learner, store.version(number=learner.version).revision)
        return learner.version


def _stamp(state: State) -> list[object]:
    """Describes all that a preview rests on, down to the new photos' files."""
    files = (last_change(each.card.path or "") for each in state.to_save if each.card.is_new)
    return [state.learner, state.to_save, *files]
