"""Scoring images as if neither they nor their near-copies had been learned."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from keras import ops

from kcl.classifiers.classifier import Summed
from kcl.classifiers.novelty import Novelty
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.learner import near_copies
from kcl.learner.catalogue import Catalogue
from kcl.learner.learner_state import LearnerState, all_views
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.pipelines.sources import Source, rank_among_equals, rows_by_value
from kcl.pipelines.streams.digests import short_digests, with_digests

_FOLDS = 5
_VALUES_AT_ONCE = 2**19
_ROWS_AT_ONCE = 128

Scored = Iterator[tuple[np.ndarray, np.ndarray]]  # which images, and a column for each class


@dataclass(frozen=True)
class Images:
    """Labelled images to score."""

    features: np.ndarray
    labels: np.ndarray
    digests: np.ndarray

    @classmethod
    def of_rows(cls, state: LearnerState, at: np.ndarray) -> "Images":
        rows = state.catalogue.rows[at]
        features = state.catalogue.features(at)[:][:, 0].reshape(len(at), state.width)
        return cls(features, rows.labels, rows.digests)

    @classmethod
    def of_source(cls, state: LearnerState, source: Source) -> "Images":
        source = with_digests(source)
        features = state.method.image_encoder.embed_all(source)
        return cls(features, source.labels, short_digests(source))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, at: np.ndarray) -> "Images":
        return Images(self.features[at], self.labels[at], self.digests[at])

    def __add__(self, other: "Images") -> "Images":
        return Images(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )


class _Groups(NamedTuple):
    """Groups of one size. Each has some images, and the rows of one class to leave out for them."""

    images: np.ndarray  # (groups, images of a group)
    rows: np.ndarray  # (groups, rows of a group), among the searched ones
    labels: np.ndarray


class LeftOut:
    """An image is missing from the results if what was learned of it cannot be left out."""

    def __init__(self, state: LearnerState, images: Images) -> None:
        self._state = state
        self._images = images
        catalogue = state.catalogue
        own = catalogue.find(images.digests)
        known = np.flatnonzero(own >= 0)
        learned = known[~catalogue.rows.held_out[own[known]]]
        with_row = learned[catalogue.has_features[own[learned]]]
        homes = images.labels.copy()
        homes[known] = catalogue.rows.labels[own[known]]

        searched = _searched(catalogue, own[with_row])
        self._rows = catalogue.rows[searched]
        self._features = catalogue.features(searched)
        linked = near_copies.near(
            catalogue, images.features, homes, searched, state.trains_features
        )
        own_columns = np.searchsorted(self._rows.digests, images.digests[with_row])
        linked += near_copies.links(with_row, own_columns, shape=linked.shape)

        # Images whose first near-copy is the same are a group, and leave out all that any has.
        firsts = near_copies.first_columns(linked)
        firsts[np.setdiff1d(learned, with_row)] = -2  # learned, but without a row to leave out
        self._unseen = np.flatnonzero(firsts == -1)
        grouped = np.flatnonzero(firsts >= 0)
        leaders, numbers = np.unique(firsts[grouped], return_inverse=True)
        self._members = near_copies.links(numbers, grouped, shape=(len(leaders), len(images)))
        self._leaving = self._members @ linked
        self._labels = self._rows.labels[leaders]
        self._sizes = state.class_sizes()
        self._leaves_some = np.diff(self._leaving.indptr) < self._sizes[self._labels]

    def logits(self) -> Scored:
        yield from unseen_logits(self._state, self._images, self._unseen)
        method = self._state.method
        if not isinstance(method, ClosedForm):
            return
        trained_on = self._leaving @ (self._rows.shaped_features & method.adapts)
        possible = np.flatnonzero(self._leaves_some & ~trained_on)
        if not len(possible):
            return
        if isinstance(method.predicting_classifier, RidgeReadout):
            yield from self._by_formula(method.predicting_classifier, possible)
        else:
            yield from self._by_folds(method, possible)

    def distances(self, novelty: Novelty) -> Scored:
        for part in _in_parts(self._unseen):
            yield part, novelty.distances(self._images.features[part])
        for groups in self._of_one_size(np.flatnonzero(self._leaves_some)):
            queries = self._images.features[groups.images]
            distances = novelty.left_out(
                queries, self._features[groups.rows][:, :, 0], groups.labels
            )
            yield groups.images.ravel(), distances.reshape(groups.images.size, -1)

    def _by_formula(self, readout: RidgeReadout, possible: np.ndarray) -> Scored:
        def hidden(features: np.ndarray) -> np.ndarray:
            flat = ops.convert_to_tensor(features.reshape(-1, features.shape[-1]))
            return np.asarray(readout.hidden(flat)).reshape(len(features), -1, readout.width)

        ridge = readout.left_out()
        columns = np.searchsorted(self._state.labels, np.arange(len(self._sizes)))
        for groups in self._of_one_size(possible, width=readout.width):
            queries = hidden(self._images.features[groups.images])
            logits = ridge.logits(
                queries, hidden(self._features[groups.rows]), columns[groups.labels]
            )
            yield groups.images.ravel(), logits.reshape(groups.images.size, -1)

    def _by_folds(self, method: ClosedForm, possible: np.ndarray) -> Scored:
        """A class's groups take the folds in turn, in order of their digests."""
        folds = rank_among_equals(self._labels[possible]) % _FOLDS
        columns = self._state.labels
        classifier = method.make_classifier()
        assert isinstance(classifier, Summed)
        for fold in rows_by_value(folds).values():
            groups = possible[fold]
            rows = np.unique(self._leaving[groups].indices)
            stays = np.bincount(self._rows.labels[rows], minlength=len(self._sizes)) < self._sizes
            groups = groups[stays[self._labels[groups]]]
            rows = rows[stays[self._rows.labels[rows]]]
            rows = rows[np.argsort(self._rows.labels[rows], kind="stable")]

            for ours, whole in zip(
                classifier.weights, method.predicting_classifier.weights, strict=True
            ):
                ours.assign(whole.value)
            parts = ((self._features[part], self._rows.labels[part]) for part in _in_parts(rows))
            classifier.add(all_views(parts), sign=-1.0)
            classifier.refresh()
            for part in _in_parts(self._members[groups].indices):
                logits = classifier.class_logits(ops.convert_to_tensor(self._images.features[part]))
                yield part, np.asarray(logits)[:, columns]

    def _of_one_size(self, groups: np.ndarray, width: int = 0) -> Iterator[_Groups]:
        members = self._members
        leaving = self._leaving
        images = np.diff(members.indptr).astype(np.int64)
        rows = np.diff(leaving.indptr)
        widest = max(width, self._state.width, len(self._sizes))
        rows_at_once = max(_VALUES_AT_ONCE // widest, 4 * _ROWS_AT_ONCE)
        for alike in rows_by_value(images[groups] << 32 | rows[groups]).values():
            alike = groups[alike]
            image_count = images[alike[0]]
            row_count = rows[alike[0]]
            at_once = max(rows_at_once // (image_count + row_count), 1)
            for part in _in_parts(alike, at_once):
                yield _Groups(
                    images=members.indices[members.indptr[part, None] + np.arange(image_count)],
                    rows=leaving.indices[leaving.indptr[part, None] + np.arange(row_count)],
                    labels=self._labels[part],
                )


def unseen_logits(state: LearnerState, images: Images, at: np.ndarray) -> Scored:
    """Those of `predict`, which leaves nothing out."""
    for part in _in_parts(at):
        yield part, state.logits(images.features[part])


def _searched(catalogue: Catalogue, own: np.ndarray) -> np.ndarray:
    """The learned rows among which near-copies are sought, and these, in order of digest."""
    usable = catalogue.has_features & ~catalogue.rows.held_out
    sample = catalogue.sample(
        catalogue.by_class[usable[catalogue.by_class]],
        total=near_copies.MOST_SEARCHED,
        most_per_class=near_copies.MOST_SEARCHED_PER_CLASS,
    )
    rows = np.union1d(sample, own)
    return rows[np.argsort(catalogue.rows.digests[rows])]


def _in_parts(values: np.ndarray, size: int = _ROWS_AT_ONCE) -> Iterator[np.ndarray]:
    return (values[start : start + size] for start in range(0, len(values), size))
