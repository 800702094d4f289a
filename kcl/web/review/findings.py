"""The examples of one version that a person should look at. Each list is worked out once."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from kcl.learner.catalogue import near_copies
from kcl.learner.catalogue.statements import classes_named, is_removed
from kcl.learner.results import Scores, example_id
from kcl.learner.scoring import suspects
from kcl.learner.scoring.assessment import Assessment, sample_of
from kcl.learner.scoring.captions import Captions
from kcl.learner.scoring.scores import own_scores
from kcl.learner.snapshot import Snapshot
from kcl.web.review.cards import Card, Listed


class Found(NamedTuple):
    """Rows of the catalogue, in the order in which they are shown."""

    rows: np.ndarray
    taken_for: np.ndarray | None = None  # a class for each
    remarks: Sequence[str] | None = None


class Findings:
    """A thread works the lists out in turn, so that the first page need not wait for the last."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._catalogue = snapshot.catalogue
        self._worker = ThreadPoolExecutor(1)
        in_use = snapshot.fit.catalogue
        self.found: dict[str, Future[Found]] = {
            "examples": self._worker.submit(lambda: Found(in_use.by_class)),
            "removed": self._worker.submit(self._removed),
        }
        self._assessment = self._worker.submit(Assessment.of, snapshot.fit)
        self.scores: Future[Scores] = self._worker.submit(self._own_scores)
        self.found |= {
            "mistakes": self._worker.submit(self._mistakes),
            "suspects": self._worker.submit(self._suspects),
            "copies": self._worker.submit(self._copies),
        }
        self._worker.shutdown(wait=False)

    def abandon(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)

    def listed(self, found: Found, name: str | None, taken_for: str | None) -> Listed:
        """Keeps those of one class, or those that are taken for one."""
        ids = self.snapshot.classes.ids
        wanted = np.ones(len(found.rows), bool)
        if name in ids:
            wanted &= self._catalogue.rows.labels[found.rows] == ids[name]
        if taken_for in ids and found.taken_for is not None:
            wanted &= found.taken_for == ids[taken_for]
        places = np.flatnonzero(wanted)

        def card(number: int) -> Card:
            at = places[number]
            rival = None if found.taken_for is None else found.taken_for[at]
            return self._card(found.rows[at], rival, found.remarks[at] if found.remarks else "")

        return Listed(len(places), card)

    def counts(self, found: Found) -> Counter[str]:
        labels = self._catalogue.rows.labels[found.rows]
        sizes = np.bincount(labels[labels >= 0])
        name_of = self.snapshot.classes.name_of
        return Counter(
            {name_of(label): int(sizes[label]) for label in np.flatnonzero(sizes).tolist()}
        )

    def row_of(self, key: str) -> int:
        return int(self._catalogue.find(np.array([int(key, 16)], np.uint64))[0])

    def find(self, key: str) -> Card | None:
        row = self.row_of(key)
        return self._card(row) if row >= 0 else None

    def features_of(self, key: str) -> np.ndarray | None:
        row = self.row_of(key)
        if row < 0 or not self._catalogue.has_features[row]:
            return None
        return self._catalogue.features(np.array([row]))[:][0, 0]

    def _card(self, row: int, suggested: int | None = None, remark: str = "") -> Card:
        rows = self._catalogue.rows
        names = self.snapshot.classes.names
        return Card(
            key=example_id(rows.digests[row]),
            path=self._catalogue.path_of(row),
            file=int(rows.files[row]),
            label=names[rows.labels[row]] if rows.labels[row] >= 0 else None,
            suggested=None if suggested is None else names[suggested],
            remark=remark,
        )

    def _own_scores(self) -> Scores:
        fit = self.snapshot.fit
        return own_scores(fit, self._assessment.result(), Captions(fit))

    def _set_aside(self) -> range:
        return range(len(self._catalogue.in_use), len(self._catalogue))

    def _removed(self) -> Found:
        records = self._catalogue.rows.records
        return Found(np.array([row for row in self._set_aside() if is_removed(records[row])], int))

    def _mistakes(self) -> Found:
        assessment = self._assessment.result()
        verdicts = assessment.verdicts
        wrong = verdicts.scored & (verdicts.predicted != verdicts.images.labels)
        return Found(assessment.rows[wrong], verdicts.predicted[wrong])

    def _suspects(self) -> Found:
        fit = self.snapshot.fit
        rows = sample_of(fit, size=suspects.MOST_SUSPECTED_AT_ONCE)
        doubted, rivals = suspects.doubted(fit, fit.images_at(rows))
        return Found(rows[doubted], rivals)

    def _copies(self) -> Found:
        """Lists photos under several labels, then near-copies across classes and within one."""
        remarks = []
        for row in self._set_aside():
            record = self._catalogue.rows.records[row]
            names = classes_named(record, self.snapshot.classes)
            if len(names) > 1 and not is_removed(record):
                remarks.append((row, f"Not learned, since it came as {' and as '.join(names)}"))
        for number, (group, kind) in enumerate(self._near_copies(), 1):
            remarks += [(row, f"{kind} {number}") for row in group]
        rows = np.array([row for row, _ in remarks], int)
        return Found(rows, remarks=[remark for _, remark in remarks])

    def _near_copies(self) -> list[tuple[np.ndarray, str]]:
        fit = self.snapshot.fit
        catalogue = fit.catalogue
        searched = sample_of(fit, size=near_copies.MOST_SEARCHED)
        if not len(searched):
            return []
        rows, taken_for, _ = self._mistakes()
        assert taken_for is not None
        features = fit.images_at(rows).features
        twins = near_copies.near(catalogue, features, taken_for, searched, fit.trains_features)
        mistaken, others = twins.nonzero()
        shape = len(catalogue), len(catalogue)
        conflicts = near_copies.links(rows[mistaken], searched[others], shape)
        within = near_copies.links_of(catalogue, searched, fit.trains_features)
        return [
            *((group, "Labels conflict in group") for group in near_copies.groups(conflicts)),
            *((group, "Near-copy in group") for group in near_copies.groups(within)),
        ]
