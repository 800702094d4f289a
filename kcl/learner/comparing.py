"""What an update has cost the old classes, measured on the same images before and after it.

The images that it teaches take no part. Hard ones would look like forgetting, and wrongly
labelled ones like a gain.
"""

from dataclasses import dataclass

import numpy as np

from kcl.learner import review
from kcl.learner.assessment import Assessment, Verdicts, sample_of
from kcl.learner.catalogue import Rows
from kcl.learner.learner_state import LearnerState
from kcl.learner.left_out import Images
from kcl.learner.reports import Mistake, Scores
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.digests import taken_by_digest


@dataclass(frozen=True)
class Comparison:
    state: LearnerState
    images: Images
    predicted_before: np.ndarray
    predicted_after: np.ndarray

    @classmethod
    def of(
        cls, old: LearnerState, new: LearnerState, assessment: Assessment, validation: Source
    ) -> "Comparison":
        verdicts = assessment.verdicts
        is_old = verdicts.images.labels < len(old.names)
        validating = assessment.reported & assessment.validating & verdicts.scored & is_old
        images = verdicts.images[validating]
        after = verdicts.predicted[validating]
        if not old.history:
            return cls(new, images, after, after)
        if old.features_are_final:
            staying = _staying(old, new)
            staying = staying[~np.isin(staying.labels, images.labels)]
            images += staying
            after = np.append(after, _predicted(new, staying, verdicts))
            as_then = images
        else:
            as_then = Images.of_source(old, taken_by_digest(validation, images.digests))
        before = Verdicts.of(old, as_then).predicted
        both = (before >= 0) & (after >= 0)
        return cls(new, images[both], before[both], after[both])

    @property
    def before(self) -> Scores:
        return review.accuracies(self.state, self.images.labels, self.predicted_before)

    @property
    def retained(self) -> Scores:
        return review.accuracies(self.state, self.images.labels, self.predicted_after)

    def regressions(self, captions: review.Captions) -> tuple[Mistake, ...]:
        labels = self.images.labels
        lost = (self.predicted_before == labels) & (self.predicted_after != labels)
        return captions.mistakes(self.images[lost], self.predicted_after[lost], thumbnails=True)


def _staying(old: LearnerState, new: LearnerState) -> Images:
    """The old state's sample, less the images that have gone or moved."""
    sample = Images.of_rows(old, sample_of(old))
    found = new.catalogue.find(sample.digests)
    return sample[(found >= 0) & (new.catalogue.rows.labels[found] == sample.labels)]


def _predicted(state: LearnerState, images: Images, known: Verdicts) -> np.ndarray:
    """Those that the new sample has displaced get -1, unless they are most of their class."""
    by_digest = dict(zip(known.images.digests.tolist(), known.predicted.tolist(), strict=True))
    predicted = np.array([by_digest.get(digest, -1) for digest in images.digests.tolist()], int)
    displaced = ~np.isin(images.digests, known.images.digests)
    missing = (
        displaced
        & (2 * np.bincount(images.labels, displaced) > np.bincount(images.labels))[images.labels]
    )
    if missing.any():
        predicted[missing] = Verdicts.of(state, images[missing]).predicted
    return predicted


def scorable_classes(
    old: LearnerState, new: LearnerState, entering: Rows, validation: Source
) -> set[str]:
    """As far as is known before training, and before any near-copy is found."""
    counting = entering.held_out | (entering.labels >= len(old.names))
    rows = Rows.join([old.catalogue.rows[old.catalogue.has_features], entering[counting]])
    labels = np.union1d(rows.labels[rows.held_out], validation.labels)
    if isinstance(new.method, ClosedForm):
        can_be_left_out = ~rows.held_out & ~(rows.shaped_features & new.trains_features)
        labels = np.union1d(labels, np.flatnonzero(np.bincount(rows.labels[can_be_left_out]) > 1))
    return {str(new.names[label]) for label in labels}
