"""What an update has cost the old classes, measured on the same images before and after it.

The images that it teaches take no part. Hard ones would look like forgetting, and wrongly
labelled ones like a gain.
"""

from dataclasses import dataclass

import numpy as np

from kcl.learner.catalogue.arrivals import Arrivals, labels_in
from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.identity import taken_by_id
from kcl.learner.catalogue.rows import Images, Rows
from kcl.learner.fits.fit import Fit
from kcl.learner.results import Mistake, Scores
from kcl.learner.scoring.assessment import SAMPLE_SIZE, Assessment, Verdicts, sample_of
from kcl.learner.scoring.captions import Captions
from kcl.learner.scoring.scores import accuracies
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.digests import rows_with

_FEWEST_ALONE = 8  # validation images of a class, below which its learned ones count too
_LEAST_SHARE = 0.05
_NO_CLASS = -2  # what an image is taken for once its own class has gone


@dataclass(frozen=True)
class Comparison:
    classes: Classes  # the old ones
    images: Images
    predicted_before: np.ndarray
    predicted_after: np.ndarray

    @classmethod
    def of(cls, old: Fit, new: Fit, assessment: Assessment, validation: Source) -> "Comparison":
        """Compares a fit with the one that an update has made of it."""
        verdicts = assessment.verdicts
        is_old = verdicts.images.labels < len(old.classes.names)
        reported = assessment.reported(_FEWEST_ALONE)
        validating = reported & assessment.validating & verdicts.scored & is_old
        images = verdicts.images[validating]
        after = verdicts.predicted[validating]
        if not old.classes.ids:
            return cls(old.classes, images, after, after)
        if old.features_are_final:
            sample = old.images_at(sample_of(old))
            staying = sample[labels_in(new.catalogue, sample.digests) == sample.labels]
            pooled = verdicts.images.labels[reported & ~assessment.validating]
            staying = staying[
                np.isin(staying.labels, pooled) & ~np.isin(staying.digests, images.digests)
            ]
            lost = sample[~np.isin(sample.labels, new.classes.labels)]
            images += staying + lost
            after = np.r_[after, _predicted(new, staying, verdicts), [_NO_CLASS] * len(lost)]
            as_then = images
        else:
            as_then = old.images_of(taken_by_id(validation, images.digests))
        before = Verdicts.of(old, as_then).predicted
        both = (before != -1) & (after != -1)
        # A few images cannot speak for a class that has learned many.
        counts = np.bincount(images.labels[both], minlength=len(old.classes.names))
        is_enough = counts >= np.minimum(_FEWEST_ALONE, _LEAST_SHARE * old.catalogue.class_sizes())
        is_enough |= counts >= SAMPLE_SIZE // (2 * len(counts))
        both &= is_enough[images.labels]
        return cls(old.classes, images[both], before[both], after[both].astype(int))

    @classmethod
    def of_refit(cls, old: Fit, then: Assessment, new: Fit, now: Assessment) -> "Comparison":
        """Compares two fits of the same photos, each on its own features."""
        counting = then.reported(_FEWEST_ALONE) & then.verdicts.scored
        images = then.verdicts.images[counting]
        found = rows_with(now.verdicts.images.digests, images.digests)
        after = np.append(now.verdicts.predicted, -1)[found]
        after[~np.isin(images.labels, new.classes.labels)] = _NO_CLASS
        both = after != -1
        return cls(old.classes, images[both], then.verdicts.predicted[counting][both], after[both])

    @property
    def before(self) -> Scores:
        return accuracies(self.classes, self.images.labels, self.predicted_before)

    @property
    def retained(self) -> Scores:
        return accuracies(self.classes, self.images.labels, self.predicted_after)

    def regressions(self, captions: Captions) -> tuple[Mistake, ...]:
        labels = self.images.labels
        after = self.predicted_after
        lost = (self.predicted_before == labels) & (after != labels) & (after != _NO_CLASS)
        return captions.mistakes(self.images[lost], after[lost], thumbnails=True)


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


def scorable_classes(draft: Fit, arrivals: Arrivals, validation: Source) -> set[str]:
    """Names the classes that can be scored, as far as that is known before training."""
    before = arrivals.before.in_use
    after = arrivals.after.in_use.rows
    entering = after[labels_in(before, after.digests) != after.labels]
    counting = entering.held_out | (entering.labels >= len(before.classes.names))
    rows = Rows.join([before.rows[before.has_features], entering[counting]])
    validated = np.union1d(rows.labels[rows.held_out], validation.labels)
    can_be_left_out = np.bincount(rows.labels[rows.learned & draft.can_leave_out(rows)]) > 1
    labels = np.union1d(validated, np.flatnonzero(can_be_left_out))
    return {str(draft.model.names[label]) for label in labels}
