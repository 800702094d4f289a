"""What one version makes of the new photos: their labels, and their groups."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcl.learner.catalogue.rows import objects
from kcl.learner.scoring.grouping import KnownClass, clusters
from kcl.learner.snapshot import Snapshot, Untaught
from kcl.learner.unlabelled import known_classes
from kcl.prediction.predictor import Prediction
from kcl.web.review.cards import Card, Listed
from kcl.web.review.pile import Photos

CONFIDENCES = ("unknown", "not confident", "confident")
_SURE_ENOUGH = 0.8  # the least score of a confident label, unless a precision is set
_GROUPS = 20
_USUAL_FEWEST_IN_A_GROUP = 12

Labels = Mapping[str, str | None]  # that a person has decided, by the photos' keys


@dataclass(frozen=True)
class Group:
    cards: Listed  # the most typical first
    like: str | None


@dataclass(frozen=True, eq=False)
class NewPhotos:
    start: Snapshot | Untaught
    photos: Photos

    def card(self, place: int) -> Card:
        photos = self.photos
        file = int(photos.rows.files[place])
        return Card(photos.keys[place], photos.paths[place], file, is_new=True)

    def find(self, key: str) -> Card | None:
        return self.card(self.photos.places[key]) if key in self.photos.places else None

    @cached_property
    def _predictions(self) -> list[Prediction]:
        if isinstance(self.start, Untaught) or not len(self.photos):
            return []
        return self.start.predictor.classify(self.photos.features, [*self.photos.paths], top_k=1)

    @cached_property
    def _least_sure_first(self) -> list[tuple[int, str, str]]:
        """Each photo's place, label and confidence."""
        ranked = sorted(
            (CONFIDENCES.index(_confidence(each)), each.score, place, each.label)
            for place, each in enumerate(self._predictions)
        )
        return [(place, label, CONFIDENCES[rank]) for rank, _, place, label in ranked]

    def counts(self, label: str | None, confidence: str | None) -> tuple[Counter, Counter]:
        """Counts the photos of each class at this confidence, and the other way round."""
        verdicts = self._least_sure_first
        return (
            Counter(name for _, name, level in verdicts if confidence in (None, level)),
            Counter(level for _, name, level in verdicts if label in (None, name)),
        )

    def listed(self, label: str | None, confidence: str | None) -> Listed:
        if not self._predictions:
            return Listed(len(self.photos), self.card)
        chosen = [
            (place, name, level)
            for place, name, level in self._least_sure_first
            if label in (None, name) and confidence in (None, level)
        ]

        def card(number: int) -> Card:
            place, name, level = chosen[number]
            remark = f"{level.capitalize()}, score {self._predictions[place].score:.2f}"
            return replace(self.card(place), suggested=name, remark=remark)

        return Listed(len(chosen), card)

    def groups(self, decided: Labels) -> list[Group]:
        """Groups the photos that are left. Those that have got a label count for its class."""
        photos = self.photos
        known = dict(self._known_classes)
        labels = objects([decided.get(key) for key in photos.keys])
        for name in dict.fromkeys(filter(None, labels)):
            more = KnownClass.of(photos.features[labels == name])
            known[name] = known[name] + more if name in known else more
        left = np.flatnonzero([key not in decided for key in photos.keys])
        return [
            Group(self._listed_at(left[each.members]), each.like)
            for each in clusters(photos.features[left], group_count(len(left)), known)
        ]

    def _listed_at(self, places: np.ndarray) -> Listed:
        return Listed(len(places), lambda number: self.card(places[number]))

    @cached_property
    def _known_classes(self) -> dict[str, KnownClass]:
        return known_classes(self.start, self.photos.features)


def group_count(photos: int) -> int:
    return min(_GROUPS, -(-photos // _USUAL_FEWEST_IN_A_GROUP))


def _confidence(prediction: Prediction) -> str:
    is_confident = prediction.confident
    if is_confident is None:
        is_confident = prediction.score >= _SURE_ENOUGH
    if prediction.unknown:
        return "unknown"
    return "confident" if is_confident else "not confident"
