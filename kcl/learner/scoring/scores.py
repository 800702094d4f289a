"""Accuracy by class."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np

from kcl.errors import InputError, first_few
from kcl.learner.catalogue.arrivals import under_ids
from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.identity import identified
from kcl.learner.fits.fit import Fit
from kcl.learner.results import Scores
from kcl.learner.scoring.assessment import Assessment, Verdicts
from kcl.learner.scoring.captions import Captions
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.sources import Data, Source


def on_examples(fit: Fit) -> Scores:
    return own_scores(fit, Assessment.of(fit), Captions(fit))


def on_data(fit: Fit, data: Data) -> Scores:
    source, unscored = scorable_part(fit, data)
    verdicts = Verdicts.of(fit, fit.images_of(source))
    everything = np.ones(len(source), bool)
    found = scores(fit, verdicts, everything, Captions(fit, [source]))
    if found.unscorable:
        logging.getLogger("kcl").warning(
            f"The accuracy leaves out {sum(found.unscorable.values())} images that the learner "
            "has learned, and cannot score as if it had not."
        )
    return replace(found, unscored=unscored)


def scorable_part(fit: Fit, data: Data) -> tuple[Source, dict[str, int]]:
    """Returns the images to score on, and the sizes of the classes that are not known."""
    source = of_known_classes(data, fit.classes)
    if not len(source):
        raise InputError("The data has none of the learner's classes. Check their names.")
    return identified(source, fit.catalogue.rows), unknown_classes(data, fit.classes)


def of_known_classes(data: Data, classes: Classes) -> Source:
    """Returns the images to score on, with the learner's class ids as labels."""
    ids = classes.ids_by_any_name
    refuse_look_alikes([*classes.ids, *(name for name in data.class_names if name not in ids)])
    return under_ids(data.for_scoring(), data.class_names, ids)


def unknown_classes(data: Data, classes: Classes) -> dict[str, int]:
    """Counts the images that `of_known_classes` leaves out, and warns of them."""
    ids = classes.ids_by_any_name
    counts = zip(data.class_names, np.bincount(data.for_scoring().labels).tolist(), strict=False)
    unknown = {name: count for name, count in counts if count and name not in ids}
    if unknown:
        logging.getLogger("kcl").warning(
            f"The learner does not know {first_few([*map(repr, unknown)])}, so the accuracy "
            f"leaves out their {sum(unknown.values())} images."
        )
    return unknown


def _by_name(classes: Classes, values: np.ndarray, present: np.ndarray) -> dict:
    labels = np.flatnonzero(present)
    return dict(
        zip([classes.names[label] for label in labels], values[labels].tolist(), strict=True)
    )


def accuracies(classes: Classes, labels: np.ndarray, predicted: np.ndarray) -> Scores:
    counts = np.bincount(labels, minlength=len(classes.names))
    hits = np.bincount(labels[predicted == labels], minlength=len(classes.names))
    return Scores(
        per_class=_by_name(classes, 100 * (hits / np.maximum(counts, 1)), counts),
        counts=_by_name(classes, counts, counts),
    )


def scores(fit: Fit, verdicts: Verdicts, counting: np.ndarray, captions: Captions) -> Scores:
    """Scores the images that a mask marks."""
    labels = verdicts.images.labels
    predicted = verdicts.predicted
    scored = counting & verdicts.scored
    wrong = scored & (predicted != labels)
    mistakes = captions.mistakes(verdicts.images[wrong], predicted[wrong])
    pairs = Counter((mistake.label, mistake.predicted) for mistake in mistakes)
    scenes = np.bincount(labels[scored], verdicts.shares[scored], len(fit.classes.names))
    unscorable = np.bincount(labels[counting & ~verdicts.scored], minlength=len(fit.classes.names))
    return replace(
        accuracies(fit.classes, labels[scored], predicted[scored]),
        unscorable=_by_name(fit.classes, unscorable, unscorable),
        scenes=_by_name(fit.classes, scenes, scenes),
        too_few=tuple(
            map(
                fit.classes.name_of,
                np.setdiff1d(labels[scored], labels[scored & ~verdicts.is_rough]),
            )
        ),
        confusions=tuple((*pair, count) for pair, count in pairs.most_common(10)),
        mistakes=mistakes,
    )


def own_scores(fit: Fit, assessment: Assessment, captions: Captions) -> Scores:
    """Scores a fit's own rows. Those without features count as unscorable."""
    found = scores(fit, assessment.verdicts, assessment.reported(), captions)
    bare = fit.catalogue.class_sizes(~fit.catalogue.has_features)
    bare[assessment.validated_classes] = 0
    unscorable = Counter(found.unscorable) + Counter(_by_name(fit.classes, bare, bare))
    return replace(found, unscorable=dict(unscorable))
