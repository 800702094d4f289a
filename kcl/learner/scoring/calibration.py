"""Deriving the temperature and the novelty's reference from an assessment."""

from dataclasses import replace

import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.learner.catalogue.rows import Images
from kcl.learner.fits.fit import Fit
from kcl.learner.scoring.assessment import SAMPLE_SIZE, Assessment
from kcl.learner.scoring.temperature import fit_sharpness
from kcl.prediction.calibration import Calibration

_SAMPLE_SIZE = 2000
_FEWEST_FOR_A_REFERENCE = 4
_ENOUGH_HELD_OUT = 20  # with fewer, no known image would lie above the usual threshold
_MISSED_OF_A_LONE_PHOTO = 0.5  # of its class's images; DINOv2 misses fewer


def calibrated(fit: Fit, validation: Images | None = None) -> Fit:
    """Returns a fit with the calibration and the reference that a sample of its rows gives."""
    depends_on_rows_alone = not fit.unscorable_classes().any()
    if depends_on_rows_alone:
        fit = replace(fit, inherited_calibration=Calibration())
        validation = None
    assessment = Assessment.of(fit, validation, _SAMPLE_SIZE)
    fit.memo.relatives = assessment.left_out.relatives
    novelty = fit.novelty
    if novelty is not None and novelty.measurable:
        novelty = replace(novelty, reference=_reference(fit, novelty, assessment))
    fit = replace(fit, calibration=_calibration(fit, assessment), novelty=novelty)

    # Validation images are not stored, so keep the calibration that they gave.
    if validation is not None and fit.outdates_calibration(validation):
        fit = replace(fit, inherited_calibration=fit.calibration)
    return fit


def _class_weights(labels: np.ndarray) -> np.ndarray:
    """Weighs images so that each class's add up to one."""
    return 1 / np.bincount(labels)[labels]


def _calibration(fit: Fit, assessment: Assessment) -> Calibration:
    """Fits the temperature, and gathers scores and hits in which every class counts alike.

    The inherited calibration stands in for the classes whose images have no features to score.
    """
    verdicts = assessment.verdicts
    inherited = fit.inherited_calibration
    classes = fit.classes.labels
    if len(classes) < 2:
        return Calibration()
    if verdicts.logits is None:
        return inherited
    labels = verdicts.images.labels[verdicts.scored]
    unscorable = fit.unscorable_classes()
    unscorable[assessment.validated_classes] = False
    inherited_share = unscorable.sum() / len(classes)
    if inherited.sharpness is None and inherited_share >= 0.5:
        return inherited

    sharpness = fit_sharpness(verdicts.logits, labels)
    if inherited.sharpness is not None:
        sharpness = float(sharpness ** (1 - inherited_share) * inherited.sharpness**inherited_share)
    weights = _class_weights(labels)
    hits = verdicts.predicted[verdicts.scored] == labels
    parts = [(verdicts.logits.scores(sharpness), hits, weights)]
    if inherited_share and len(inherited.scores):
        its_weights = inherited.weights * unscorable.sum() / inherited.weights.sum()
        parts.append((inherited.scores, inherited.hits, its_weights))
    # A class of one scene cannot be left out. Its missed images score as strangers do.
    lone_classes = np.sum(~unscorable[np.setdiff1d(classes, labels)])
    if lone_classes:
        missed = weights * _MISSED_OF_A_LONE_PHOTO * lone_classes / weights.sum()
        parts.append((verdicts.logits.scores_of_strangers(sharpness), np.zeros_like(hits), missed))
    scores, hits, weights = (
        np.concatenate(each)[: 2 * SAMPLE_SIZE] for each in zip(*parts, strict=True)
    )
    return Calibration(sharpness, scores.astype(np.float32), hits, weights.astype(np.float32))


def _reference(fit: Fit, novelty: Novelty, assessment: Assessment) -> np.ndarray:
    """Returns quantiles of the known images' remoteness, in which every class counts alike."""
    values = np.full(len(assessment.verdicts.images), np.nan)
    for at, remoteness in fit.left_out_remoteness(assessment.left_out):
        values[at] = remoteness
    values = values[: len(assessment.rows)]
    rows = fit.catalogue.rows[assessment.rows[~np.isnan(values)]]
    values = values[~np.isnan(values)]

    # The inherited reference has the share of each class that is known only as sums.
    counts = novelty.statistics.counts
    summed = (counts - fit.catalogue.class_sizes(fit.catalogue.has_features)) / np.maximum(
        counts, 1
    )
    if rows.held_out.sum() >= _ENOUGH_HELD_OUT:
        summed[rows.labels[rows.held_out]] = 0
    if not len(novelty.inherited):
        summed[:] = 0
    weights = _class_weights(rows.labels) * (1 - summed[rows.labels])
    if summed.any():
        values = np.append(values, novelty.inherited)
        each = summed.sum() / len(novelty.inherited)
        weights = np.append(weights, np.full(len(novelty.inherited), each))
    if len(values) < _FEWEST_FOR_A_REFERENCE:
        return np.zeros(0, np.float32)
    size = min(len(values), _SAMPLE_SIZE)
    shares = (np.arange(size) + 0.5) / size
    return np.quantile(values, shares, weights=weights, method="inverted_cdf").astype(np.float32)
