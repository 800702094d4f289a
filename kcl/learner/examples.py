"""A learner's rows as its user sees them."""

from dataclasses import replace

import numpy as np

from kcl.classifiers.statistics import unit_length
from kcl.errors import InputError
from kcl.learner.catalogue.rows import Features
from kcl.learner.fits.fit import Fit
from kcl.learner.results import Example, example_id
from kcl.pipelines.sources import Source

_IMAGES_AT_ONCE = 2048


def examples_at(fit: Fit, at: np.ndarray) -> list[Example]:
    rows = fit.catalogue.rows[at]
    columns = (rows.digests, rows.labels, rows.paths, rows.updates, rows.held_out)
    return [
        Example(example_id(digest), str(fit.classes.names[label]), path, update or None, held_out)
        for digest, label, path, update, held_out in zip(
            *(c.tolist() for c in columns), strict=True
        )
    ]


def all_examples(fit: Fit) -> list[Example]:
    """Lists them by update, and within one by class and id."""
    ordered = fit.catalogue.by_class
    return examples_at(fit, ordered[np.argsort(fit.catalogue.rows.updates[ordered], kind="stable")])


def nearest(fit: Fit, images: Source, count: int) -> list[list[Example]]:
    """Finds the examples most like each image, by the cosine of their features."""
    catalogue = fit.catalogue
    if not (catalogue.has_features & ~catalogue.rows.held_out).any():
        raise InputError(
            "nearest needs the features of the learner's images. It keeps none under "
            "keep_features=False, under a backbone that trains, or from a run or an earlier kcl."
        )
    return nearest_to(fit, fit.model.encoder.embed_all(images), count)


def nearest_to(fit: Fit, features: np.ndarray, count: int) -> list[list[Example]]:
    directions = unit_length(features)
    found = []
    for start in range(0, len(directions), _IMAGES_AT_ONCE):
        rows, cosines = _largest_cosines(fit, directions[start : start + _IMAGES_AT_ONCE], count)
        for of_image, similarities in zip(rows, cosines.tolist(), strict=True):
            pairs = zip(examples_at(fit, of_image), similarities, strict=True)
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
