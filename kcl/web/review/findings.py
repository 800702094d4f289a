"""The photos of one version that a person should look at. Each list is worked out once."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kcl.learner.catalogue import near_copies
from kcl.learner.examples import nearest_to
from kcl.learner.results import Example, Scores, example_id
from kcl.learner.scoring import suspects
from kcl.learner.scoring.assessment import Assessment, sample_of
from kcl.learner.scoring.captions import Captions
from kcl.learner.scoring.scores import own_scores
from kcl.learner.snapshot import Snapshot

_SURE_ENOUGH = 0.8  # the least score of a photo that needs no look, unless a precision is set
_NEAREST = 3


@dataclass(frozen=True)
class Card:
    """A photo on the page."""

    key: str  # an example's id, or p and a new photo's number
    path: str | None
    label: str | None  # None for a new photo
    suggested: str | None = None
    remark: str = ""


class Listed(NamedTuple):
    """A list whose cards are only made for the page that shows them."""

    size: int
    card: Callable[[int], Card]


class Photos(NamedTuple):
    """Those that were named beside the learner."""

    paths: list[str]
    features: np.ndarray


class Findings:
    """A thread works the lists out in turn, so that the first page need not wait for the last."""

    def __init__(self, snapshot: Snapshot, photos: Photos) -> None:
        self.snapshot = snapshot
        self.photos = photos
        self._catalogue = snapshot.fit.catalogue
        self._worker = ThreadPoolExecutor(1)
        self._assessment = self._worker.submit(Assessment.of, snapshot.fit)
        self._scores = self._worker.submit(self._own_scores)
        self._lists: dict[str, Future[Listed]] = {
            "photos": self._worker.submit(self._unsure_photos),
            "mistakes": self._worker.submit(self._mistakes),
            "suspects": self._worker.submit(self._suspects),
            "copies": self._worker.submit(self._copies),
        }
        self._worker.shutdown(wait=False)

    def abandon(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)

    def scores(self) -> Scores:
        return self._scores.result()

    def listed(self, view: str) -> Listed:
        return self._lists[view].result()

    def examples(self, name: str | None) -> Listed:
        rows = self._catalogue.by_class
        if name is not None:
            rows = rows[
                self._catalogue.rows.labels[rows] == self.snapshot.classes.ids.get(name, -1)
            ]
        return Listed(len(rows), lambda place: self._card(rows[place]))

    def find(self, key: str) -> Card | None:
        """Only the catalogue's images and the named photos have a key."""
        if key.startswith("p"):
            number = int(key[1:])
            return (
                Card(key, self.photos.paths[number], None)
                if number < len(self.photos.paths)
                else None
            )
        row = self._row_of(key)
        return self._card(row) if row >= 0 else None

    def nearest(self, cards: Sequence[Card]) -> dict[str, list[Example]]:
        catalogue = self._catalogue
        features = {card.key: self._features_of(card.key) for card in cards}
        known = {key: each for key, each in features.items() if each is not None}
        if not (known and catalogue.has_features.any()):
            return {}
        found = nearest_to(self.snapshot.fit, np.stack([*known.values()]), _NEAREST + 1)
        return {
            key: [example for example in examples if example.id != key][:_NEAREST]
            for key, examples in zip(known, found, strict=True)
        }

    def _row_of(self, key: str) -> int:
        return int(self._catalogue.find(np.array([int(key, 16)], np.uint64))[0])

    def _features_of(self, key: str) -> np.ndarray | None:
        if key.startswith("p"):
            return self.photos.features[int(key[1:])]
        row = self._row_of(key)
        if not self._catalogue.has_features[row]:
            return None
        return self.snapshot.fit.images_at(np.array([row])).features[0]

    def _card(self, row: int, suggested: int | None = None, remark: str = "") -> Card:
        rows = self._catalogue.rows
        names = self.snapshot.classes.names
        return Card(
            key=example_id(rows.digests[row]),
            path=self._catalogue.path_of(row),
            label=names[rows.labels[row]],
            suggested=None if suggested is None else names[suggested],
            remark=remark,
        )

    def _own_scores(self) -> Scores:
        return own_scores(self.snapshot.fit, self._assessment.result(), Captions(self.snapshot.fit))

    def _mistaken_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """With the class that each is taken for."""
        assessment = self._assessment.result()
        verdicts = assessment.verdicts
        wrong = verdicts.scored & (verdicts.predicted != verdicts.images.labels)
        return assessment.rows[wrong], verdicts.predicted[wrong]

    def _mistakes(self) -> Listed:
        rows, predicted = self._mistaken_rows()
        return Listed(len(rows), lambda place: self._card(rows[place], predicted[place]))

    def _suspects(self) -> Listed:
        rows = sample_of(self.snapshot.fit, size=suspects.MOST_SUSPECTED_AT_ONCE)
        doubted, rivals = suspects.doubted(self.snapshot.fit, self.snapshot.fit.images_at(rows))
        return Listed(len(doubted), lambda place: self._card(rows[doubted[place]], rivals[place]))

    def _copies(self) -> Listed:
        """First the images that have a near-copy in another class, and then groups within one."""
        snapshot = self.snapshot
        searched = sample_of(snapshot.fit, size=near_copies.MOST_SEARCHED)
        if not len(searched):
            return Listed(0, self._card)
        rows, predicted = self._mistaken_rows()
        features = snapshot.fit.images_at(rows).features
        twins = near_copies.near(
            self._catalogue, features, predicted, searched, snapshot.fit.trains_features
        )
        mistaken, others = twins.nonzero()
        size = len(self._catalogue)
        conflicts = near_copies.links(rows[mistaken], searched[others], shape=(size, size))
        within = near_copies.links_of(self._catalogue, searched, snapshot.fit.trains_features)
        groups = [
            *((group, "Labels conflict in group") for group in near_copies.groups(conflicts)),
            *((group, "Near-copy in group") for group in near_copies.groups(within)),
        ]
        members = [
            (row, f"{kind} {number}")
            for number, (group, kind) in enumerate(groups, 1)
            for row in group
        ]
        return Listed(len(members), lambda at: self._card(members[at][0], remark=members[at][1]))

    def _unsure_photos(self) -> Listed:
        """The unknown ones first, and then by their scores. Those that it has learned drop out."""
        paths, features = self.photos
        learned = {*map(self._catalogue.path_of, range(len(self._catalogue)))}
        predictions = self.snapshot.predictor.classify(features, paths, top_k=1) if paths else []
        unsure = [
            (number, each)
            for number, each in enumerate(predictions)
            if each.path not in learned
            and (
                each.unknown
                or not (each.score >= _SURE_ENOUGH if each.confident is None else each.confident)
            )
        ]
        unsure.sort(key=lambda pair: (not pair[1].unknown, pair[1].score))
        cards = [
            Card(
                key=f"p{number}",
                path=each.path,
                label=None,
                suggested=each.label,
                remark=f"{'Unknown' if each.unknown else 'Not confident'}, score {each.score:.2f}",
            )
            for number, each in unsure
        ]
        return Listed(len(cards), cards.__getitem__)
