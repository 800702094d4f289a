"""What a fit makes of its own rows, each as if it had not been learned."""

from dataclasses import dataclass

import numpy as np

from kcl.learner.catalogue.rows import Images
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.left_out import LeftOut
from kcl.learner.scoring.temperature import RankedLogits

SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class Verdicts:
    """A learner's labels for some images, none of which counts as learned."""

    images: Images
    predicted: np.ndarray  # -1 for an image that cannot be scored
    logits: RankedLogits | None  # of the others, in order

    @classmethod
    def of(cls, fit: Fit, images: Images, left_out: LeftOut | None = None) -> "Verdicts":
        labels = fit.classes.labels
        columns = np.searchsorted(labels, images.labels)
        predicted = np.full(len(images), -1)
        positions = []
        parts = []
        for at, logits in fit.left_out_logits(left_out or fit.left_out(images)):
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
    def of(cls, fit: Fit, given: Images | None = None) -> "Assessment":
        rows = sample_of(fit)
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

    @property
    def reported(self) -> np.ndarray:
        """Marks the images that a report counts: for a class that has some, its validation ones."""
        images = self.verdicts.images
        reported = self.validating | ~np.isin(images.labels, self.validated_classes)
        count = len(self.rows)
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
