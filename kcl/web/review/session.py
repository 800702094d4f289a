"""The changes that a person has asked for, until they become one version."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kcl.errors import InputError
from kcl.learner.learner import Learner, snapshot_of, trial_copy
from kcl.learner.results import Scores
from kcl.pipelines.datasets.names import normalize, refuse_look_alikes
from kcl.pipelines.paths import absolute
from kcl.store.versions import Store
from kcl.web.review.findings import Card, Findings, Photos


class Change(NamedTuple):
    card: Card
    label: str | None  # None removes the example


class Preview(NamedTuple):
    edition: int  # of the changes and the version that it is of
    learner: Learner
    scores: Scores


class Session:
    def __init__(self, store: Store, method: str | None, photos: Sequence[str] = ()) -> None:
        self.store = store
        self.changes: dict[str, Change] = {}
        self._method = method
        self._turn = threading.RLock()
        self._edition = 0
        self._preview: Preview | None = None
        self.learner = self._load()
        self.findings = Findings(snapshot_of(self.learner), self._embedded(photos))

    def _load(self) -> Learner:
        self._revision = self.store.version().revision
        return Learner.load(self.store.path, method=self._method)

    def _embedded(self, photos: Sequence[str]) -> Photos:
        predictor = snapshot_of(self.learner).predictor
        source = predictor.reading(skip_unreadable=True).source(photos)
        return Photos([absolute(str(file)) for file in source.paths()], predictor.embed(source))

    def _go_on_from(self, learner: Learner, same_backbone: bool) -> None:
        self.learner = learner
        photos = self.findings.photos
        if not same_backbone:
            photos = self._embedded(photos.paths)
        self.findings.abandon()
        self.findings = Findings(snapshot_of(learner), photos)
        self._edition += 1

    def ask(self, card: Card, label: str | None) -> None:
        """To move, remove or teach a photo. The label that it has takes that back."""
        with self._turn:
            snapshot = self.findings.snapshot
            if label is not None:
                label = normalize(label)
                refuse_look_alikes({*snapshot.classes.ids, *self.new_classes(), label})
            if label == card.label:
                self.changes.pop(card.key, None)
            else:
                if card.label is not None:
                    snapshot.fit.require_exact("Correcting an example")
                self.changes[card.key] = Change(card, label)
            self._edition += 1

    def new_classes(self) -> list[str]:
        labels = {change.label for change in list(self.changes.values())}
        return sorted(
            name for name in labels - {*self.findings.snapshot.classes.ids} if name is not None
        )

    def preview(self) -> Preview:
        """The changes, made to a copy of the newest version."""
        with self._turn:
            if self.store.version().revision != self._revision:
                self._go_on_from(self._load(), same_backbone=False)
                gone = [key for key in self.changes if self.findings.find(key) is None]
                self.changes = {key: self.changes[key] for key in self.changes if key not in gone}
            if self._preview is None or self._preview.edition != self._edition:
                changed = self._changed_copy()
                self._preview = Preview(self._edition, changed, changed.evaluate())
            return self._preview

    def _changed_copy(self) -> Learner:
        learner = trial_copy(self.learner)
        taught = [change for change in self.changes.values() if change.card.label is None]
        if taught:
            learner.learn(([each.card.path for each in taught], [each.label for each in taught]))
        examples = defaultdict(list)
        for card, label in self.changes.values():
            if card.label is not None:
                examples[label].append(card.key)
        removed = examples.pop(None, [])
        for label, ids in examples.items():
            learner.relabel(ids, str(label))
        if removed:
            learner.remove(removed)
        return learner

    def save(self, edition: int) -> None:
        """Only what the person has seen the effect of."""
        with self._turn:
            preview = self.preview()
            if edition != preview.edition or not self.changes:
                raise InputError("The changes or the learner are no longer those that were shown.")
            preview.learner.save(self.store.path)
            self._revision = self.store.version(number=preview.learner.version).revision
            self.changes = {}
            self._go_on_from(
                preview.learner, same_backbone=self.findings.snapshot.fit.features_are_final
            )
