"""Keeping sums over a catalogue's learned rows in line with it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from kcl.classifiers.classifier import Summed
from kcl.classifiers.novelty import Novelty
from kcl.classifiers.statistics import FeatureBatches
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.identity import taken_by_id
from kcl.learner.fits.model import Model
from kcl.pipelines.sources import Source

# Subtraction leaves rounding errors of the size of what was taken out. They vanish only beside
# many more rows that stay, and for few rows it costs little to add them all again.
_FEWEST_TO_SUBTRACT_FROM = 20_000
_LARGEST_SHARE_TO_SUBTRACT = 0.1


def all_views(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> FeatureBatches:
    """Turns batches of a catalogue's features into a classifier's, with a row for each view."""
    for features, labels in batches:
        yield features.reshape(-1, features.shape[-1]), np.repeat(labels, features.shape[1])


@dataclass
class Sums:
    """The novelty's sums, and those of a closed-form classifier."""

    model: Model
    novelty: Novelty | None
    classifier: Summed | None = None
    views: int = 1

    def follow_rows(self, change: Change) -> None:
        """Follows a change to a catalogue that has all of its features."""
        removed = len(change.removed)
        staying = len(change.after)
        is_exact = self.classifier is None or self.classifier.subtracts_exactly
        is_negligible = (
            staying >= _FEWEST_TO_SUBTRACT_FROM and removed < _LARGEST_SHARE_TO_SUBTRACT * staying
        )
        is_first = not change.before.classes.ids  # whose training may have summed its images
        if is_first or self.novelty is None or (removed and not (is_exact and is_negligible)):
            self._rebuild(change.after)
        else:
            self._adjust(change)

    def follow_images(self, change: Change, images: Source | None) -> None:
        """Follows a change to one that lacks some. Such a row leaves the sums by its image.

        What a forgotten class's rows of that kind have added to a pooled scatter stays there.
        """
        removed = change.removed
        leaving = removed.rows[
            ~removed.has_features & ~np.isin(removed.rows.labels, change.forgotten)
        ]
        departing = taken_by_id(images, leaving.digests) if len(leaving) else None
        if change.after.has_all_features:
            self._rebuild(change.after)
            return
        self._adjust(change)
        if departing is not None:
            self._subtract(replace(departing, labels=leaving.labels))

    def _rebuild(self, catalogue: Catalogue) -> None:
        self.novelty = Novelty.none(len(self.model.names), self.model.width)
        if self.classifier is not None:
            self.classifier.clear()
        self._add(catalogue, sign=1.0)

    def _adjust(self, change: Change) -> None:
        self._add(change.added, sign=1.0)
        self._add(change.removed, sign=-1.0)

    def _add(self, rows: Catalogue, sign: float) -> None:
        learned = rows.has_features & rows.rows.learned
        if not learned.any():
            return
        if self.classifier is not None:
            self.classifier.add(all_views(rows.batches(learned)), sign)
        if self.novelty is not None:
            first_views = ((features[:, 0], labels) for features, labels in rows.batches(learned))
            self.novelty = self.novelty.adding(first_views, sign)

    def _subtract(self, images: Source) -> None:
        embedded = self.model.encoder.embed_batches
        if self.classifier is not None:
            views = Source.join([images, images.mirrored()][: self.views])
            self.classifier.add(embedded(views), sign=-1.0)
        if self.novelty is not None:
            self.novelty = self.novelty.adding(embedded(images), sign=-1.0)
