"""Scores by class, and the images that a person should look at."""

import contextlib
import io
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from kcl.errors import InputError, first_few
from kcl.learner import near_copies
from kcl.learner.arrivals import Arrivals, under_ids
from kcl.learner.assessment import Assessment, Verdicts
from kcl.learner.learner_state import LearnerState
from kcl.learner.left_out import Images, LeftOut, Scored, unseen_logits
from kcl.learner.report_page import MOST_SHOWN
from kcl.learner.reports import Mistake, Scores, example_id
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.images.pixels import PixelRange, PixelReader
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.streams.digests import rows_with, short_digests

_CLEAR_MARGIN = 0.5  # of the usual one between a training image's own class and the next
MOST_SUSPECTED_AT_ONCE = 100_000


class Captions:
    """What to call an image: as the user gave it if it is at hand, or else by its row."""

    def __init__(self, state: LearnerState, at_hand: Sequence[Source] = ()) -> None:
        self._state = state
        self._source = Source.join(at_hand) if at_hand else Source.blank(0, state.format)
        self._digests = short_digests(self._source)

    def names(self, digests: np.ndarray) -> list[str]:
        catalogue = self._state.catalogue
        names = []
        for digest, given, row in zip(
            digests, rows_with(self._digests, digests), catalogue.find(digests), strict=True
        ):
            if given >= 0:
                names.append(self._source.name_of(given))
            else:
                names.append(catalogue.rows.paths[row] or f"example {example_id(digest)}")
        return names

    def mistakes(
        self, images: Images, predicted: np.ndarray, thumbnails: bool = False
    ) -> tuple[Mistake, ...]:
        classes = self._state.names
        mistakes = [
            Mistake(name, str(classes[label]), str(classes[taken_for]))
            for name, label, taken_for in zip(
                self.names(images.digests), images.labels, predicted, strict=True
            )
        ]
        for rank, given in enumerate(rows_with(self._digests, images.digests[:MOST_SHOWN])):
            if thumbnails and given >= 0:
                pixels = self._source.read(np.array([given]))[0]
                mistakes[rank] = replace(mistakes[rank], thumbnail=thumbnail(pixels))
        return tuple(mistakes)


def thumbnail(pixels: np.ndarray, side: int = 96) -> bytes:
    """A JPEG file."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return file.getvalue()


def with_thumbnails(scores: Scores, pixel_range: PixelRange) -> Scores:
    """For those of its first mistakes that are files and can be read."""
    mistakes = list(scores.mistakes)
    for rank, mistake in enumerate(mistakes[:MOST_SHOWN]):
        with contextlib.suppress(InputError):
            pixels = PixelReader(pixel_range)(mistake.image)
            mistakes[rank] = replace(mistake, thumbnail=thumbnail(pixels))
    return replace(scores, mistakes=tuple(mistakes))


def of_known_classes(data: Data, state: LearnerState) -> Source:
    """The images to score on, with the learner's class ids as labels."""
    ids = state.ids_by_any_name
    refuse_look_alikes([*state.ids, *(name for name in data.class_names if name not in ids)])
    return under_ids(data.for_scoring(), data.class_names, ids)


def unknown_classes(data: Data, state: LearnerState) -> dict[str, int]:
    """The sizes of the classes that `of_known_classes` leaves out. It warns of them."""
    ids = state.ids_by_any_name
    counts = zip(data.class_names, np.bincount(data.for_scoring().labels).tolist(), strict=False)
    unknown = {name: count for name, count in counts if count and name not in ids}
    if unknown:
        logging.getLogger("kcl").warning(
            f"The learner does not know {first_few([*map(repr, unknown)])}, so the accuracy "
            f"leaves out their {sum(unknown.values())} images."
        )
    return unknown


def _by_name(state: LearnerState, values: np.ndarray, present: np.ndarray) -> dict:
    labels = np.flatnonzero(present)
    return dict(zip([state.names[label] for label in labels], values[labels].tolist(), strict=True))


def accuracies(state: LearnerState, labels: np.ndarray, predicted: np.ndarray) -> Scores:
    counts = np.bincount(labels, minlength=len(state.names))
    hits = np.bincount(labels[predicted == labels], minlength=len(state.names))
    return Scores(
        per_class=_by_name(state, 100 * (hits / np.maximum(counts, 1)), counts),
        counts=_by_name(state, counts, counts),
    )


def scores(
    state: LearnerState, verdicts: Verdicts, counting: np.ndarray, captions: Captions
) -> Scores:
    """Over the images that a mask marks."""
    labels = verdicts.images.labels
    predicted = verdicts.predicted
    scored = counting & verdicts.scored
    wrong = scored & (predicted != labels)
    mistakes = captions.mistakes(verdicts.images[wrong], predicted[wrong])
    pairs = Counter((mistake.label, mistake.predicted) for mistake in mistakes)
    unscorable = np.bincount(labels[counting & ~verdicts.scored], minlength=len(state.names))
    return replace(
        accuracies(state, labels[scored], predicted[scored]),
        unscorable=_by_name(state, unscorable, unscorable),
        confusions=tuple((*pair, count) for pair, count in pairs.most_common(10)),
        mistakes=mistakes,
    )


def own_scores(state: LearnerState, assessment: Assessment, captions: Captions) -> Scores:
    """A class without validation images also counts its rows that have no features to score."""
    found = scores(state, assessment.verdicts, assessment.reported, captions)
    bare = state.catalogue.class_sizes(len(state.names), ~state.catalogue.has_features)
    bare[assessment.validated_classes] = 0
    unscorable = Counter(found.unscorable) + Counter(_by_name(state, bare, bare))
    return replace(found, unscorable=dict(unscorable))


def suspects(state: LearnerState, taught: Source, captions: Captions) -> tuple[Mistake, ...]:
    """The training images that are clearly more like another class than like their own."""
    if len(state.labels) < 2 or not len(taught):
        return ()
    taught = taught.take(np.arange(0, len(taught), -(-len(taught) // MOST_SUSPECTED_AT_ONCE)))
    if state.features_are_final:
        images = Images.of_rows(state, state.catalogue.find(short_digests(taught)))
    else:
        images = Images.of_source(state, taught)
    rows, rivals = doubted(state, images)
    return captions.mistakes(images[rows], rivals, thumbnails=True)


def doubted(state: LearnerState, images: Images) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the suspects, the clearest first, and the class that each is more like."""
    labels = state.labels
    if len(labels) < 2 or not len(images):
        return np.zeros(0, int), np.zeros(0, int)
    leads = np.zeros(len(images))
    rivals = np.zeros(len(images), int)
    for at, likeness in _likeness(state, images):
        own = np.arange(len(at)), np.searchsorted(labels, images.labels[at])
        of_own = likeness[own]
        likeness[own] = -np.inf
        leads[at] = of_own - likeness.max(axis=1)
        rivals[at] = labels[likeness.argmax(axis=1)]
    usual = np.median(leads[leads > 0]) if (leads > 0).any() else 0.0
    rows = np.argsort(leads, kind="stable")[: np.sum(leads < -_CLEAR_MARGIN * usual)]
    return rows, rivals[rows]


def _likeness(state: LearnerState, images: Images) -> Scored:
    """To each class. A classifier fits wrong labels too, so each image is left out if it can be."""
    if state.novelty is None or not state.novelty.measurable:
        several = state.class_sizes()[images.labels] > 1
        yield from unseen_logits(state, images, np.flatnonzero(several))
        return
    for at, distances in LeftOut(state, images).distances(state.novelty):
        yield at, -np.log(np.maximum(distances, 1e-12))


def duplicates(
    state: LearnerState, arrivals: Arrivals, captions: Captions
) -> tuple[tuple[str, ...], ...]:
    """The groups of copies and near-copies that the update's new images belong to."""
    catalogue = state.catalogue
    new = catalogue.holding(arrivals.rows.digests[arrivals.changing])
    groups = near_copies.groups(near_copies.links_of(catalogue, new, state.trains_features))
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
