"""What a fit makes of its own rows, each as if it had not been learned."""

from dataclasses import dataclass

import numpy as np

from kcl.learner.catalogue.rows import Images
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.left_out import LeftOut
from kcl.learner.scoring.temperature import RankedLogits

SAMPLE_SIZE = 20_000
_ENOUGH_ALONE = 30  # validation images of a class, however many it has learned
_LEAST_SHARE_ALONE = 0.1
_FEWEST_SCENES = 3


@dataclass(frozen=True)
class Verdicts:
    """A learner's labels for some images, none of which counts as learned."""

    images: Images
    predicted: np.ndarray  # -1 for an image that cannot be scored
    logits: RankedLogits | None  # of the others, in order
    shares: np.ndarray  # of its scene, which an image has together with its near-copies
    is_rough: np.ndarray  # so little of its class was left that it says little of the whole

    @classmethod
    def of(cls, fit: Fit, images: Images, left_out: LeftOut | None = None) -> "Verdicts":
        left_out = left_out or fit.left_out(images)
        labels = fit.classes.labels
        columns = np.searchsorted(labels, images.labels)
        predicted = np.full(len(images), -1)
        positions = []
        parts = []
        for at, logits in fit.left_out_logits(left_out):
            predicted[at] = labels[logits.argmax(axis=1)]
            positions.append(at)
            parts.append(RankedLogits.of(logits, columns[at]))
        ranked = RankedLogits.join(parts)[np.argsort(np.concatenate(positions))] if parts else None
        return cls(
            images,
            predicted,
            logits=ranked,
            shares=1 / np.maximum(left_out.leaving, 1),
            is_rough=(left_out.leaving > 0) & (left_out.scenes().round() < _FEWEST_SCENES),
        )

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
    def of(cls, fit: Fit, given: Images | None = None, size: int | None = None) -> "Assessment":
        rows = sample_of(fit, size)
        images = fit.images_at(rows)
        validating = fit.catalogue.rows.held_out[rows]
        if given is not None:
            images += given
            validating = np.append(validating, np.ones(len(given), bool))
        left_out = fit.left_out(images)
        return cls(Verdicts.of(fit, images, left_out), rows, validating, left_out)

    @property
    def validated_classes(self) -> np.ndarray:
        return np.unique(self.verdicts.images.labels[self.validating & self.verdicts.scored])

    def reported(self, fewest_alone: int = 1) -> np.ndarray:
        """Marks the images that a report counts, each once.

        A class's validation images count alone if they were given for that, or are enough of it.
        """
        images = self.verdicts.images
        count = len(self.rows)
        sizes = self.left_out.catalogue.learned_sizes()
        validating = np.bincount(
            images.labels[self.validating & self.verdicts.scored], minlength=len(sizes)
        )
        is_alone = validating >= np.clip(
            _LEAST_SHARE_ALONE * (sizes + validating), 2, _ENOUGH_ALONE
        )
        is_alone[images.labels[count:]] = True
        is_alone &= validating >= fewest_alone
        reported = self.validating | ~is_alone[images.labels]
        reported[:count] &= ~np.isin(images.digests[:count], images.digests[count:])
        return reported


def sample_of(fit: Fit, size: int | None = None) -> np.ndarray:
    """Samples each class: its held-out rows, and then those with the smallest digests."""
    catalogue = fit.catalogue
    ordered = catalogue.by_class[catalogue.has_features[catalogue.by_class]]
    held_out = catalogue.rows.held_out[ordered]
    ordered = np.concatenate([ordered[held_out], ordered[~held_out]])
    size = size or SAMPLE_SIZE
    return catalogue.sample(ordered, total=size, most_per_class=size)
