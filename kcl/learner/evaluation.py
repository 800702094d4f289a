"""Scoring a learner as it stands."""

import logging
from dataclasses import replace

import numpy as np

from kcl.errors import InputError
from kcl.learner import review
from kcl.learner.assessment import Assessment, Verdicts
from kcl.learner.learner_state import LearnerState
from kcl.learner.left_out import Images
from kcl.learner.reports import Scores
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.streams.digests import with_digests


def on_examples(state: LearnerState) -> Scores:
    return review.own_scores(state, Assessment.of(state), review.Captions(state))


def on_data(state: LearnerState, data: Data) -> Scores:
    source, unscored = scorable_part(state, data)
    source = with_digests(source)
    verdicts = Verdicts.of(state, Images.of_source(state, source))
    everything = np.ones(len(source), bool)
    scores = review.scores(state, verdicts, everything, review.Captions(state, [source]))
    if scores.unscorable:
        logging.getLogger("kcl").warning(
            f"The accuracy leaves out {sum(scores.unscorable.values())} images that the learner "
            "has learned, and cannot score as if it had not."
        )
    return replace(scores, unscored=unscored)


def scorable_part(state: LearnerState, data: Data) -> tuple[Source, dict[str, int]]:
    """The images to score on, and the sizes of the classes that the learner does not know."""
    source = review.of_known_classes(data, state)
    if not len(source):
        raise InputError("The data has none of the learner's classes. Check their names.")
    return source, review.unknown_classes(data, state)
