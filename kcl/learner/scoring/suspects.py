"""The images that a person should look at: wrong labels, and copies."""

import numpy as np

from kcl.classifiers.statistics import unit_length
from kcl.learner.catalogue import near_copies
from kcl.learner.catalogue.arrivals import Arrivals
from kcl.learner.catalogue.identity import ids_of
from kcl.learner.catalogue.rows import Images
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.left_out import Scored, in_parts
from kcl.learner.results import Mistake
from kcl.learner.scoring.captions import Captions
from kcl.pipelines.sources import Source

_CLEAR_MARGIN = 0.33  # of the usual one between a training image's own class and the next
MOST_SUSPECTED_AT_ONCE = 100_000


def suspects(fit: Fit, taught: Source, captions: Captions) -> tuple[Mistake, ...]:
    """Lists the training images that are clearly more like another class than like their own."""
    if len(fit.classes.labels) < 2 or not len(taught):
        return ()
    taught = taught.take(np.arange(0, len(taught), -(-len(taught) // MOST_SUSPECTED_AT_ONCE)))
    if fit.features_are_final:
        images = fit.images_at(fit.catalogue.find(ids_of(taught)))
    else:
        images = fit.images_of(taught)
    rows, rivals = doubted(fit, images)
    return captions.mistakes(images[rows], rivals, thumbnails=True)


def doubted(fit: Fit, images: Images) -> tuple[np.ndarray, np.ndarray]:
    """Returns the suspects' positions, the clearest first, and the class that each is like."""
    labels = fit.classes.labels
    if len(labels) < 2 or not len(images):
        return np.zeros(0, int), np.zeros(0, int)
    leads = np.zeros(len(images))
    rivals = np.zeros(len(images), int)
    for at, likeness in _likeness(fit, images):
        own = np.arange(len(at)), np.searchsorted(labels, images.labels[at])
        of_own = likeness[own]
        likeness[own] = -np.inf
        leads[at] = of_own - likeness.max(axis=1)
        rivals[at] = labels[likeness.argmax(axis=1)]
    usual = np.median(leads[leads > 0]) if (leads > 0).any() else 0.0
    rows = np.argsort(leads, kind="stable")[: np.sum(leads < -_CLEAR_MARGIN * usual)]
    return rows, rivals[rows]


def _likeness(fit: Fit, images: Images) -> Scored:
    """Yields the cosine to each class's mean, without the image itself.

    A classifier would bend to a batch of wrong labels in one class, and a mean hardly moves.
    """
    several = np.flatnonzero(fit.catalogue.learned_sizes()[images.labels] > 1)
    if fit.novelty is None:
        yield from fit.plain_logits(images, several)
        return
    known = fit.novelty.statistics.present()
    centre = known.means.mean(axis=0)
    means = known.means - centre
    is_learned = np.isin(images.digests, fit.catalogue.rows.digests[fit.catalogue.rows.learned])
    for at in in_parts(several):
        offsets = unit_length(images.features[at]) - centre
        likeness = unit_length(offsets) @ unit_length(means).T
        own = np.searchsorted(fit.classes.labels, images.labels[at])
        others = known.counts[own, None] * means[own] - is_learned[at, None] * offsets
        likeness[np.arange(len(at)), own] = np.sum(
            unit_length(offsets) * unit_length(others), axis=1
        )
        yield at, likeness


def duplicates(fit: Fit, arrivals: Arrivals, captions: Captions) -> tuple[tuple[str, ...], ...]:
    """Groups the copies and near-copies that the update's new images belong to."""
    catalogue = fit.catalogue
    new = catalogue.holding(arrivals.rows.digests[arrivals.changing])
    groups = near_copies.groups(near_copies.links_of(catalogue, new, fit.trains_features))
    digests = catalogue.rows.digests[np.concatenate([np.zeros(0, int), *groups])]
    names = dict(zip(digests.tolist(), captions.names(digests), strict=True))
    copies = dict(arrivals.copies)
    found = [
        tuple(
            name
            for digest in catalogue.rows.digests[group].tolist()
            for name in copies.pop(digest, [names[digest]])
        )
        for group in groups
    ]
    return (*found, *map(tuple, copies.values()))
