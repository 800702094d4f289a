"""A learner's rows as its user sees them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kcl.classifiers.statistics import unit_length
from kcl.errors import InputError
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.origins import files_of, path_of
from kcl.learner.catalogue.rows import SET_ASIDE, Features
from kcl.learner.catalogue.statements import Record, class_of, is_removed, sightings_in
from kcl.learner.fits.fit import Fit
from kcl.learner.results import Example, example_id
from kcl.pipelines.sources import Source

_IMAGES_AT_ONCE = 2048


def examples_at(catalogue: Catalogue, at: np.ndarray) -> list[Example]:
    rows = catalogue.rows[at]
    classes = catalogue.classes
    columns = (rows.digests, rows.labels, rows.records, rows.updates, rows.held_out, rows.groups)
    return [
        Example(
            id=example_id(digest),
            label=classes.name_of(label) if label >= 0 else _last_named(record, classes),
            path=path_of(record, catalogue.origins),
            update=update or None,
            held_out=held_out,
            group=group,
            set_aside=None if label >= 0 else _reason(record, classes),
        )
        for digest, label, record, update, held_out, group in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]


def _last_named(record: Record, classes: Classes) -> str:
    return str(sightings_in(record)[-1].meaning(classes))


def _reason(record: Record, classes: Classes) -> str:
    if is_removed(record):
        return "removed"
    return "no class" if class_of(record, classes) else "conflict"


def _in_order(catalogue: Catalogue, marked: np.ndarray) -> np.ndarray:
    """Orders the marked rows by update, and within one by class and id."""
    ordered = catalogue.by_class[marked[catalogue.by_class]]
    return ordered[np.argsort(catalogue.rows.updates[ordered], kind="stable")]


def all_examples(catalogue: Catalogue, set_aside: bool = False) -> list[Example]:
    wanted = (catalogue.rows.labels == SET_ASIDE) == set_aside
    return examples_at(catalogue, _in_order(catalogue, wanted))


def corrections(catalogue: Catalogue) -> Iterator[tuple[Example, str]]:
    """Yields an example for each file that its source has in another class, with that class."""
    classes = catalogue.classes
    rows = catalogue.rows
    has_several = np.fromiter((len(record) > 1 for record in rows.records), bool, len(rows))
    at = _in_order(catalogue, has_several & (rows.labels != SET_ASIDE))
    for example, record in zip(examples_at(catalogue, at), rows.records[at], strict=True):
        for sighting in sightings_in(record):
            if sighting.meaning(classes) != example.label:
                for path in files_of([sighting], catalogue.origins) or (None,):
                    yield replace(example, path=path), str(sighting.written or sighting.name)


def nearest(fit: Fit, images: Source, count: int) -> list[list[Example]]:
    """Finds the examples most like each image, by the cosine of their features."""
    catalogue = fit.catalogue
    if not (catalogue.has_features & ~catalogue.rows.held_out).any():
        raise InputError(
            "nearest needs the features of the learner's images. It keeps none under "
            "keep_features=False, under a backbone that trains, or from an earlier kcl."
        )
    return nearest_to(fit, fit.model.encoder.embed_all(images), count)


def nearest_to(fit: Fit, features: np.ndarray, count: int) -> list[list[Example]]:
    directions = unit_length(features)
    found = []
    for start in range(0, len(directions), _IMAGES_AT_ONCE):
        rows, cosines = _largest_cosines(fit, directions[start : start + _IMAGES_AT_ONCE], count)
        for of_image, similarities in zip(rows, cosines.tolist(), strict=True):
            pairs = zip(examples_at(fit.catalogue, of_image), similarities, strict=True)
            found.append([replace(example, similarity=cosine) for example, cosine in pairs])
    return found


def _largest_cosines(fit: Fit, directions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the best rows for each direction and their cosines, the best first."""
    rows = np.zeros((len(directions), 0), int)
    cosines = np.zeros((len(directions), 0), np.float32)
    end = 0
    for page in fit.catalogue.pages:
        end += len(page)
        if not page.has_features:
            continue
        features = Features(page.mantissas, page.exponents)[:][:, 0]
        positions = np.tile(np.arange(end - len(page), end), (len(directions), 1))
        rows = np.hstack([rows, positions])
        cosines = np.hstack([cosines, directions @ unit_length(features).T])
        best = np.argpartition(-cosines, min(count, cosines.shape[1]) - 1, axis=1)[:, :count]
        rows = np.take_along_axis(rows, best, axis=1)
        cosines = np.take_along_axis(cosines, best, axis=1)
    order = np.argsort(-cosines, axis=1)
    return np.take_along_axis(rows, order, axis=1), np.take_along_axis(cosines, order, axis=1)
