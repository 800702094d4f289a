"""What a learner makes of its own rows, and the calibration and novelty reference that follow."""

from dataclasses import dataclass, replace

import numpy as np

from kcl.classifiers.novelty import Novelty, remoteness
from kcl.learner.calibration import Calibration, RankedLogits, fit_sharpness
from kcl.learner.learner_state import LearnerState
from kcl.learner.left_out import Images, LeftOut

_SAMPLE_SIZE = 20_000
_REFERENCE_SIZE = 2000
_ENOUGH_FOR_A_REFERENCE = 20  # with fewer, no known image would lie above the usual threshold


@dataclass(frozen=True)
class Verdicts:
    """A learner's labels for some images, none of which counts as learned."""

    images: Images
    predicted: np.ndarray  # -1 for an image that cannot be scored
    logits: RankedLogits | None  # of the others, in order

    @classmethod
    def of(cls, state: LearnerState, images: Images, left_out: LeftOut | None = None) -> "Verdicts":
        labels = state.labels
        columns = np.searchsorted(labels, images.labels)
        predicted = np.full(len(images), -1)
        positions = []
        parts = []
        for at, logits in (left_out or LeftOut(state, images)).logits():
            predicted[at] = labels[logits.argmax(axis=1)]
            positions.append(at)
            parts.append(RankedLogits.of(logits, columns[at]))
        if not parts:
            return cls(images, predicted, None)
        order = np.argsort(np.concatenate(positions))
        return cls(images, predicted, RankedLogits.join(parts)[order])

    @property
    def scored(self) -> np.ndarray:
        return self.predicted >= 0


@dataclass(frozen=True)
class Assessment:
    """The verdicts on a sample of the rows, and then on any images that were given beside them."""

    verdicts: Verdicts
    rows: np.ndarray  # the sample's positions
    validating: np.ndarray  # for each image: it is held out, or was given
    left_out: LeftOut

    @classmethod
    def of(cls, state: LearnerState, given: Images | None = None) -> "Assessment":
        rows = sample_of(state)
        images = Images.of_rows(state, rows)
        validating = state.catalogue.rows.held_out[rows]
        if given is not None:
            images += given
            validating = np.append(validating, np.ones(len(given), bool))
        left_out = LeftOut(state, images)
        return cls(Verdicts.of(state, images, left_out), rows, validating, left_out)

    @property
    def validated_classes(self) -> np.ndarray:
        return np.unique(self.verdicts.images.labels[self.validating & self.verdicts.scored])

    @property
    def reported(self) -> np.ndarray:
        """Validation images speak for the classes that have some. No image speaks twice."""
        images = self.verdicts.images
        reported = self.validating | ~np.isin(images.labels, self.validated_classes)
        count = len(self.rows)
        reported[:count] &= ~np.isin(images.digests[:count], images.digests[count:])
        return reported


def sample_of(state: LearnerState, size: int | None = None) -> np.ndarray:
    """In each class, the held-out rows and then those with the smallest digests."""
    catalogue = state.catalogue
    ordered = catalogue.by_class[catalogue.has_features[catalogue.by_class]]
    held_out = catalogue.rows.held_out[ordered]
    ordered = np.concatenate([ordered[held_out], ordered[~held_out]])
    size = size or _SAMPLE_SIZE
    return catalogue.sample(ordered, total=size, most_per_class=size)


def fitted(state: LearnerState, assessment: Assessment) -> LearnerState:
    """The state with the calibration and the novelty reference of its own rows."""
    if not state.classes_beyond_scoring().any():
        state = replace(state, inherited_calibration=Calibration())
    calibration = _calibration(state, assessment)
    novelty = state.novelty
    if novelty is not None and novelty.measurable:
        novelty = replace(novelty, reference=_reference(state, novelty, assessment))
    return replace(state, calibration=calibration, novelty=novelty)


def _calibration(state: LearnerState, assessment: Assessment) -> Calibration:
    """A class that has images which cannot be scored, and no validation images, is silent.

    The inherited calibration speaks for the silent classes, with their share of the weight.
    """
    verdicts = assessment.verdicts
    inherited = state.inherited_calibration
    if len(state.labels) < 2:
        return Calibration()
    unscorable = state.classes_beyond_scoring()
    used = np.ones(len(verdicts.images), bool)
    if not unscorable.any():  # then it depends on the rows alone
        used[len(assessment.rows) :] = False
    if verdicts.logits is None or not used[verdicts.scored].any():
        return inherited
    unscorable[assessment.validated_classes] = False
    silent_share = unscorable.sum() / len(state.labels)
    if inherited.sharpness is None and silent_share >= 0.5:
        return inherited

    logits = verdicts.logits[used[verdicts.scored]]
    labels = verdicts.images.labels[used & verdicts.scored]
    hits = verdicts.predicted[used & verdicts.scored] == labels
    sharpness = fit_sharpness(logits, labels)
    if inherited.sharpness is None or not silent_share:
        return Calibration(sharpness, logits.scores(sharpness).astype(np.float32), hits)
    sharpness = float(sharpness ** (1 - silent_share) * inherited.sharpness**silent_share)
    return Calibration(
        sharpness,
        scores=np.append(logits.scores(sharpness).astype(np.float32), inherited.scores)[
            :_SAMPLE_SIZE
        ],
        hits=np.append(hits, inherited.hits)[:_SAMPLE_SIZE],
    )


def _reference(state: LearnerState, novelty: Novelty, assessment: Assessment) -> np.ndarray:
    """Quantiles of the known images' remoteness. A value weighs as many images as it stands for."""
    count = len(assessment.rows)
    values = np.full(len(assessment.verdicts.images), np.nan)
    for at, distances in assessment.left_out.distances(novelty):
        values[at] = remoteness(distances)
    values = values[:count]
    rows = state.catalogue.rows[assessment.rows]
    # An image that the backbone was trained on looks too familiar.
    flattered = rows.shaped_features & ~rows.held_out & state.trains_features
    enough = rows.held_out.sum() >= _ENOUGH_FOR_A_REFERENCE
    usable = ~np.isnan(values) & ~(flattered & enough)
    values = values[usable]
    rows = rows[usable]

    classes = len(state.names)
    catalogue = state.catalogue
    with_features = np.bincount(catalogue.rows.labels[catalogue.has_features], minlength=classes)
    weights = with_features[rows.labels] / np.bincount(rows.labels)[rows.labels]
    # Held-out rows also stand for their class's images that are known only as sums.
    summed = novelty.statistics.counts - catalogue.class_sizes(classes, catalogue.has_features)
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
