"""What an update has cost the old classes, measured on the same images before and after it.

The images that it teaches take no part. Hard ones would look like forgetting, and wrongly
labelled ones like a gain.
"""

from dataclasses import dataclass

import numpy as np

from kcl.learner.catalogue.rows import Images, Rows
from kcl.learner.fits.fit import Fit
from kcl.learner.results import Mistake, Scores
from kcl.learner.scoring.assessment import Assessment, Verdicts, sample_of
from kcl.learner.scoring.captions import Captions
from kcl.learner.scoring.scores import accuracies
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.digests import taken_by_digest


@dataclass(frozen=True)
class Comparison:
    fit: Fit
    images: Images
    predicted_before: np.ndarray
    predicted_after: np.ndarray

    @classmethod
    def of(cls, old: Fit, new: Fit, assessment: Assessment, validation: Source) -> "Comparison":
        verdicts = assessment.verdicts
        is_old = verdicts.images.labels < len(old.classes.names)
        validating = assessment.reported & assessment.validating & verdicts.scored & is_old
        images = verdicts.images[validating]
        after = verdicts.predicted[validating]
        if not old.classes.ids:
            return cls(new, images, after, after)
        if old.features_are_final:
            staying = _staying(old, new)
            staying = staying[~np.isin(staying.labels, images.labels)]
            images += staying
            after = np.append(after, _predicted(new, staying, verdicts))
            as_then = images
        else:
            as_then = old.images_of(taken_by_digest(validation, images.digests))
        before = Verdicts.of(old, as_then).predicted
        both = (before >= 0) & (after >= 0)
        return cls(new, images[both], before[both], after[both])

    @property
    def before(self) -> Scores:
        return accuracies(self.fit, self.images.labels, self.predicted_before)

    @property
    def retained(self) -> Scores:
        return accuracies(self.fit, self.images.labels, self.predicted_after)

    def regressions(self, captions: Captions) -> tuple[Mistake, ...]:
        labels = self.images.labels
        lost = (self.predicted_before == labels) & (self.predicted_after != labels)
        return captions.mistakes(self.images[lost], self.predicted_after[lost], thumbnails=True)


def _staying(old: Fit, new: Fit) -> Images:
    """Returns the old fit's sample, less the images that have gone or moved."""
    sample = old.images_at(sample_of(old))
    found = new.catalogue.find(sample.digests)
    return sample[(found >= 0) & (new.catalogue.rows.labels[found] == sample.labels)]


def _predicted(fit: Fit, images: Images, known: Verdicts) -> np.ndarray:
    """Looks up the labels. Images that the new sample lacks are scored only if they are many."""
    by_digest = dict(zip(known.images.digests.tolist(), known.predicted.tolist(), strict=True))
    predicted = np.array([by_digest.get(digest, -1) for digest in images.digests.tolist()], int)
    displaced = ~np.isin(images.digests, known.images.digests)
    missing = (
        displaced
        & (2 * np.bincount(images.labels, displaced) > np.bincount(images.labels))[images.labels]
    )
    if missing.any():
        predicted[missing] = Verdicts.of(fit, images[missing]).predicted
    return predicted


def scorable_classes(old: Fit, new: Fit, entering: Rows, validation: Source) -> set[str]:
    """Names the classes that can be scored, as far as that is known before training."""
    counting = entering.held_out | (entering.labels >= len(old.classes.names))
    rows = Rows.join([old.catalogue.rows[old.catalogue.has_features], entering[counting]])
    validated = np.union1d(rows.labels[rows.held_out], validation.labels)
    can_be_left_out = np.bincount(rows.labels[~rows.held_out & new.can_leave_out(rows)]) > 1
    labels = np.union1d(validated, np.flatnonzero(can_be_left_out))
    return {str(new.model.names[label]) for label in labels}
