"""A learner's rows as its user sees them."""

from dataclasses import replace

import numpy as np

from kcl.classifiers.class_means import unit_length
from kcl.errors import InputError
from kcl.learner.catalogue import Features
from kcl.learner.learner_state import LearnerState
from kcl.learner.reports import Example, example_id
from kcl.pipelines.sources import Source

_IMAGES_AT_ONCE = 2048


def examples_at(state: LearnerState, at: np.ndarray) -> list[Example]:
    rows = state.catalogue.rows[at]
    columns = (rows.digests, rows.labels, rows.paths, rows.updates, rows.held_out)
    return [
        Example(example_id(digest), str(state.names[label]), path, update or None, held_out)
        for digest, label, path, update, held_out in zip(
            *(c.tolist() for c in columns), strict=True
        )
    ]


def all_examples(state: LearnerState) -> list[Example]:
    """By update, and within one by class and id."""
    ordered = state.catalogue.by_class
    return examples_at(
        state, ordered[np.argsort(state.catalogue.rows.updates[ordered], kind="stable")]
    )


def nearest(state: LearnerState, images: Source, count: int) -> list[list[Example]]:
    """By the cosine of their features."""
    catalogue = state.catalogue
    if not (catalogue.has_features & ~catalogue.rows.held_out).any():
        raise InputError(
            "nearest needs the features of the learner's images. It keeps none under "
            "keep_features=False, under a backbone that trains, or from a run or an earlier kcl."
        )
    return nearest_to(state, state.method.image_encoder.embed_all(images), count)


def nearest_to(state: LearnerState, features: np.ndarray, count: int) -> list[list[Example]]:
    directions = unit_length(features)
    found = []
    for start in range(0, len(directions), _IMAGES_AT_ONCE):
        rows, cosines = _largest_cosines(state, directions[start : start + _IMAGES_AT_ONCE], count)
        for of_image, similarities in zip(rows, cosines.tolist(), strict=True):
            pairs = zip(examples_at(state, of_image), similarities, strict=True)
            found.append([replace(example, similarity=cosine) for example, cosine in pairs])
    return found


def _largest_cosines(
    state: LearnerState, directions: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each direction, the positions of the best rows and their cosines, the best first."""
    rows = np.zeros((len(directions), 0), int)
    cosines = np.zeros((len(directions), 0), np.float32)
    end = 0
    for page in state.catalogue.pages:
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
