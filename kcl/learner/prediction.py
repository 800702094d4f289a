"""From images to labels and scores."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kcl.backend.tensorflow_internals import leaving_no_kernels
from kcl.errors import through_tf_data
from kcl.learner.learner_state import LearnerState
from kcl.learner.reading import Reading, readable_files, source_of
from kcl.learner.reports import Prediction
from kcl.pipelines.images.pixels import PixelReader
from kcl.pipelines.sources import Source


def streamed(
    state: LearnerState, paths: Sequence[Any], top_k: int, reading: Reading
) -> Iterator[Prediction]:
    read = PixelReader(reading.pixel_range)
    for files in readable_files(paths, reading.pixel_range, reading.skip_unreadable):
        with through_tf_data(), leaving_no_kernels():
            made = list(predictions(state, source_of(files, read, state.format), [*files], top_k))
        yield from made


def predictions(
    state: LearnerState, source: Source, paths: list[str | None], top_k: int
) -> Iterator[Prediction]:
    names = list(state.ids)
    novelty = state.novelty
    confident_from = state.confident_from
    remaining = iter(paths)
    for features, _ in state.method.image_encoder.embed_batches(source):
        logits = state.logits(features)
        scores = state.probabilities(logits)
        shares: Any = [None] * len(logits)
        if novelty and novelty.ready:
            shares = novelty.shares(features)
        for row, share in enumerate(shares):
            best = np.argsort(-logits[row], kind="stable")[:top_k]
            top = tuple((names[column], float(scores[row, column])) for column in best)
            label, score = top[0]
            yield Prediction(
                label=label,
                score=score,
                top=top,
                path=next(remaining),
                novelty=None if share is None else float(share),
                unknown=None if share is None else bool(share > state.unknown_above),
                confident=None if confident_from is None else score >= confident_from,
            )
