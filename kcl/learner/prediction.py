"""From images to labels and scores."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kcl.backend.tensorflow_internals import leaving_no_kernels
from kcl.errors import through_tf_data
from kcl.learner.learner_state import LearnerState
from kcl.learner.reading import Reading
from kcl.learner.reports import Prediction
from kcl.pipelines.sources import Source


def streamed(
    state: LearnerState, paths: Sequence[Any], top_k: int, reading: Reading
) -> Iterator[Prediction]:
    for source, files in reading.in_parts(paths):
        with through_tf_data(), leaving_no_kernels():
            made = list(predictions(state, source, [*files], top_k))
        yield from made


def predictions(
    state: LearnerState, source: Source, paths: list[str | None], top_k: int
) -> Iterator[Prediction]:
    done = 0
    for features, _ in state.method.image_encoder.embed_batches(source):
        yield from of_features(state, features, paths[done : done + len(features)], top_k)
        done += len(features)


def of_features(
    state: LearnerState, features: np.ndarray, paths: Sequence[str | None], top_k: int
) -> list[Prediction]:
    names = list(state.ids)
    confident_from = state.confident_from
    logits = state.logits(features)
    scores = state.probabilities(logits)
    shares: Any = [None] * len(logits)
    if state.novelty and state.novelty.ready:
        shares = state.novelty.shares(features)
    made = []
    for row, (share, path) in enumerate(zip(shares, paths, strict=True)):
        best = np.argsort(-logits[row], kind="stable")[:top_k]
        top = tuple((names[column], float(scores[row, column])) for column in best)
        label, score = top[0]
        made.append(
            Prediction(
                label=label,
                score=score,
                top=top,
                path=path,
                novelty=None if share is None else float(share),
                unknown=None if share is None else bool(share > state.unknown_above),
                confident=None if confident_from is None else score >= confident_from,
            )
        )
    return made
