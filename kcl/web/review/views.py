"""What each view of the review page shows: its template, and the values for that."""

import re
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from typing import Any, NamedTuple, TypeVar

from kcl.learner.results import Scores
from kcl.learner.storage.wording import changes_in
from kcl.store.versions import Store
from kcl.web.review.cards import Listed
from kcl.web.review.new_photos import CONFIDENCES
from kcl.web.review.saving import Saving
from kcl.web.review.session import State

PER_PAGE = 24
SHOWN_OF_A_GROUP = 24
MOST_AT_ONCE = 1000  # photos in one decision
_SECONDS_BEFORE_PROGRESS = 0.5

OF_NEW_PHOTOS = {"groups": "Groups", "photos": "New photos"}
OF_EXAMPLES = {
    "suspects": "Suspected labels",
    "copies": "Conflicts and copies",
    "mistakes": "Mistakes",
    "examples": "All examples",
    "removed": "Removed",
}

Query = Mapping[str, str]
Shown = tuple[str, dict[str, Any]]
T = TypeVar("T")


class NotYet(Exception):
    """The page shows this message, and asks again."""


class ClassRow(NamedTuple):
    name: str
    images_before: int | None
    images: int | None
    before: float | None
    after: float | None


def _awaited(future: Future[T], work: str) -> T:
    try:
        return future.result(_SECONDS_BEFORE_PROGRESS)
    except (TimeoutError, CancelledError):
        raise NotYet(work) from None


def _number(query: Query, name: str) -> int:
    asked = re.fullmatch("[1-9][0-9]{0,8}", query.get(name, ""))
    return int(asked[0]) if asked else 0


def _paged(listed: Listed, query: Query) -> dict[str, Any]:
    pages = max(-(-listed.size // PER_PAGE), 1)
    page = min(_number(query, "page") or 1, pages)
    return {
        "cards": listed.page(page, PER_PAGE),
        "total": listed.size,
        "page": page,
        "pages": pages,
    }


def overview(state: State, store: Store) -> Shown:
    assert state.findings is not None
    scores = _awaited(state.findings.scores, "Scoring the examples")
    counts = state.learner.image_counts
    versions = [
        (version.number, changes_in(version), version.written) for version in store.versions()[::-1]
    ]
    worst_first = sorted(counts, key=lambda name: scores.per_class.get(name, -1))
    values = {"scores": scores, "counts": counts, "worst_first": worst_first, "versions": versions}
    return "overview", values


def examples(state: State, view: str, query: Query) -> Shown:
    findings = state.findings
    assert findings is not None
    found = _awaited(findings.found[view], "Looking through the examples")
    listed = findings.listed(found, query.get("class"), query.get("taken_for"))
    return "grid", _paged(listed, query) | {"filters": {"class": _in_order(findings.counts(found))}}


def photos(state: State, query: Query) -> Shown:
    label = query.get("class") or None
    confidence = query.get("confidence") or None
    by_class, by_confidence = state.new.counts(label, confidence)
    filters = {
        "class": _in_order(by_class),
        "confidence": {level: by_confidence[level] for level in CONFIDENCES if state.findings},
    }
    return "grid", _paged(state.new.listed(label, confidence), query) | {"filters": filters}


def _in_order(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items()))


def groups(state: State, query: Query) -> Shown:
    """Shows each group's most typical photos, or all of the group that holds a given photo."""
    shown = [(group, group.cards.page(1, SHOWN_OF_A_GROUP)) for group in state.groups]
    whole = [
        (group, group.cards.page(1, MOST_AT_ONCE))
        for group, cards in shown
        if cards[0].key == query.get("whole")
    ]
    left = sum(group.cards.size for group in state.groups)
    return "groups", {"groups": whole or shown, "is_whole": bool(whole), "left": left}


def changes(state: State, saving: Saving, query: Query) -> Shown:
    preview = _awaited(saving.preview(state), saving.progress or "Trying the changes out")
    before = _awaited(state.findings.scores, "Scoring") if state.findings else Scores()
    counts_before = state.learner.image_counts
    counts = preview.learner.image_counts
    rows = [
        ClassRow(
            name=name,
            images_before=counts_before.get(name, 0),
            images=counts.get(name, 0),
            before=before.per_class.get(name),
            after=preview.scores.per_class.get(name),
        )
        for name in counts_before | counts
    ]
    return "changes", {
        **_paged(Listed.of([change.card for change in preview.changes]), query),
        "changes": {change.card.key: change for change in preview.changes},
        "preview": preview,
        "before": before,
        "rows": [row for row in rows if (row.images_before, row.before) != (row.images, row.after)],
    }
