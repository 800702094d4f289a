"""Scoring a learner, and finding the images that a person should look at."""

import io
from collections import Counter

import numpy as np
from PIL import Image

from kcl.learner.learner_state import Features, LearnerState
from kcl.learner.report_page import MOST_SHOWN
from kcl.learner.reports import Mistake, Scores
from kcl.pipelines.sources import Source, rows_by_value

_THUMBNAIL = (96, 96)
_CLEAR_MARGIN = 0.5  # of the usual one between a training image's own class and the next


def features_of(state: LearnerState, source: Source) -> Features:
    return Features.of(state.method.image_encoder.embed_all(source), source.labels)


def predicted_ids(state: LearnerState, features: Features) -> np.ndarray:
    if not (state.ids and len(features.labels)):
        return np.full(len(features.labels), -1)
    return np.array([*state.ids.values()])[state.logits(features.values).argmax(axis=1)]


def scores_of(state: LearnerState, labels: np.ndarray, predicted: np.ndarray) -> Scores:
    correct = predicted == labels
    rows = rows_by_value(labels)
    scored = {name: correct[rows[label]] for name, label in state.ids.items() if label in rows}
    return Scores(
        {name: 100 * float(hits.mean()) for name, hits in scored.items()},
        {name: len(hits) for name, hits in scored.items()},
    )


def score(state: LearnerState, features: Features) -> Scores:
    return scores_of(state, features.labels, predicted_ids(state, features))


def confusions(
    state: LearnerState, labels: np.ndarray, predicted: np.ndarray
) -> tuple[tuple[str, str, int], ...]:
    wrong = predicted != labels
    pairs = Counter(zip(labels[wrong], predicted[wrong], strict=True)).most_common(10)
    return tuple((str(state.names[a]), str(state.names[b]), count) for (a, b), count in pairs)


def regressions(
    state: LearnerState, held: Features, validation: Source, before: np.ndarray, after: np.ndarray
) -> tuple[Mistake, ...]:
    """The predictions are those on the held-out features, and then on the validation images."""
    labels = np.concatenate([held.labels, validation.labels])
    split = len(held.labels)
    rows = np.flatnonzero((before == labels) & (after != labels))
    names = [*map(str, state.names)]
    at_hand = rows[rows >= split]
    gone = [
        Mistake(str(held.names[row]) or "a held-out image", names[labels[row]], names[after[row]])
        for row in rows[rows < split]
    ]
    return (*_mistakes(state, validation, at_hand - split, after[at_hand]), *gone)


def suspects(state: LearnerState, train: Source) -> tuple[Mistake, ...]:
    """The training images that are clearly more like another class than like their own."""
    ids = np.array([*state.ids.values()])
    if len(ids) < 2:
        return ()
    leads = []
    rivals = []
    for features, labels in state.method.image_encoder.embed_batches(train):
        likeness = _likeness(state, features, labels)
        own = np.arange(len(labels)), np.searchsorted(ids, labels)
        of_own = likeness[own]
        likeness[own] = -np.inf
        leads.append(of_own - likeness.max(axis=1))
        rivals.append(ids[likeness.argmax(axis=1)])
    lead = np.concatenate(leads)
    rival = np.concatenate(rivals)
    usual = np.median(lead[lead > 0]) if (lead > 0).any() else 0.0
    rows = np.argsort(lead, kind="stable")[: np.sum(lead < -_CLEAR_MARGIN * usual)]
    return _mistakes(state, train, rows, rival[rows])


def _likeness(state: LearnerState, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """To each class. A classifier fits wrong labels too, so each image is left out if it can be."""
    if state.novelty is None or not state.novelty.measurable:
        return state.logits(features)
    likeness = np.zeros((len(labels), len(state.ids)))
    several = state.novelty.statistics.counts[labels] > 1
    if several.any():
        distances = state.novelty.left_out(features[several], labels[several])
        likeness[several] = -np.log(np.maximum(distances, 1e-12))
    return likeness


def _mistakes(
    state: LearnerState, source: Source, rows: np.ndarray, predicted: np.ndarray
) -> tuple[Mistake, ...]:
    names = [*map(str, state.names)]
    return tuple(
        Mistake(
            source.name_of(row),
            names[source.labels[row]],
            names[predicted[rank]],
            _thumbnail(source.read(np.array([row]))[0]) if rank < MOST_SHOWN else None,
        )
        for rank, row in enumerate(rows)
    )


def _thumbnail(pixels: np.ndarray) -> bytes:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail(_THUMBNAIL)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return file.getvalue()
