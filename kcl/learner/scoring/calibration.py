"""Deriving the temperature and the novelty's reference from an assessment."""

from dataclasses import replace

import numpy as np

from kcl.classifiers.novelty import Novelty, remoteness
from kcl.learner.catalogue.rows import Images
from kcl.learner.fits.fit import Fit
from kcl.learner.scoring.assessment import SAMPLE_SIZE, Assessment
from kcl.learner.scoring.temperature import fit_sharpness
from kcl.prediction.calibration import Calibration

_REFERENCE_SIZE = 2000
_ENOUGH_FOR_A_REFERENCE = 20  # with fewer, no known image would lie above the usual threshold


def calibrated(fit: Fit, validation: Images | None = None) -> tuple[Fit, Assessment]:
    """Assesses a fit, and returns it with the calibration and the reference that follow."""
    if validation is not None:
        validation = validation[np.isin(validation.labels, fit.classes.labels)]
    assessment = Assessment.of(fit, validation)
    depends_on_rows_alone = not fit.unscorable_classes().any()
    if depends_on_rows_alone:
        fit = replace(fit, inherited_calibration=Calibration())
    novelty = fit.novelty
    if novelty is not None and novelty.measurable:
        novelty = replace(novelty, reference=_reference(fit, novelty, assessment))
    fit = replace(fit, calibration=_calibration(fit, assessment), novelty=novelty)

    # Validation images are not stored, so keep the calibration that they gave.
    has_new_calibration = validation is not None and fit.outdates_calibration(validation)
    if has_new_calibration and not depends_on_rows_alone:
        fit = replace(fit, inherited_calibration=fit.calibration)
    return fit, assessment


def _calibration(fit: Fit, assessment: Assessment) -> Calibration:
    """Fits the temperature.

    A class may have images that cannot be scored, and no validation images. The inherited
    calibration stands in for such classes, with their share of the weight.
    """
    verdicts = assessment.verdicts
    inherited = fit.inherited_calibration
    if len(fit.classes.labels) < 2:
        return Calibration()
    unscorable = fit.unscorable_classes()
    used = np.ones(len(verdicts.images), bool)
    if not unscorable.any():  # then it depends on the rows alone
        used[len(assessment.rows) :] = False
    if verdicts.logits is None or not used[verdicts.scored].any():
        return inherited
    unscorable[assessment.validated_classes] = False
    inherited_share = unscorable.sum() / len(fit.classes.labels)
    if inherited.sharpness is None and inherited_share >= 0.5:
        return inherited

    logits = verdicts.logits[used[verdicts.scored]]
    labels = verdicts.images.labels[used & verdicts.scored]
    hits = verdicts.predicted[used & verdicts.scored] == labels
    sharpness = fit_sharpness(logits, labels)
    if inherited.sharpness is None or not inherited_share:
        return Calibration(sharpness, logits.scores(sharpness).astype(np.float32), hits)
    sharpness = float(sharpness ** (1 - inherited_share) * inherited.sharpness**inherited_share)
    return Calibration(
        sharpness,
        scores=np.append(logits.scores(sharpness).astype(np.float32), inherited.scores)[
            :SAMPLE_SIZE
        ],
        hits=np.append(hits, inherited.hits)[:SAMPLE_SIZE],
    )


def _reference(fit: Fit, novelty: Novelty, assessment: Assessment) -> np.ndarray:
    """Returns quantiles of the known images' remoteness, weighted by what each stands for."""
    count = len(assessment.rows)
    values = np.full(len(assessment.verdicts.images), np.nan)
    for at, distances in assessment.left_out.distances(novelty):
        values[at] = remoteness(distances)
    values = values[:count]
    rows = fit.catalogue.rows[assessment.rows]
    # An image that the backbone was trained on looks too familiar.
    trained_on = rows.shaped_features & ~rows.held_out & fit.trains_features
    enough = rows.held_out.sum() >= _ENOUGH_FOR_A_REFERENCE
    usable = ~np.isnan(values) & ~(trained_on & enough)
    values = values[usable]
    rows = rows[usable]

    classes = len(fit.classes.names)
    catalogue = fit.catalogue
    with_features = np.bincount(catalogue.rows.labels[catalogue.has_features], minlength=classes)
    weights = with_features[rows.labels] / np.bincount(rows.labels)[rows.labels]
    # Held-out rows also stand for their class's images that are known only as sums.
    summed = novelty.statistics.counts - catalogue.class_sizes(catalogue.has_features)
    if enough:
        held = rows.labels[rows.held_out]
        weights[rows.held_out] += summed[held] / np.bincount(held)[held]
        summed[held] = 0
    if summed.any() and len(novelty.inherited):
        each = summed.sum() / len(novelty.inherited)
        values = np.append(values, novelty.inherited)
        weights = np.append(weights, np.full(len(novelty.inherited), each))
    if not len(values):
        return values.astype(np.float32)
    size = min(len(values), _REFERENCE_SIZE)
    shares = (np.arange(size) + 0.5) / size
    return np.quantile(values, shares, weights=weights, method="inverted_cdf").astype(np.float32)
