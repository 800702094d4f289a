"""A closed-form classifier whose images all have rows with features. It is the default."""

import functools
from dataclasses import replace
from typing import cast

import numpy as np

from kcl.classifiers.classifier import Summed
from kcl.classifiers.discriminant import with_random_layer
from kcl.classifiers.discriminant_head import DiscriminantHead
from kcl.classifiers.novelty import Novelty
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.classifiers.statistics import unit_length
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.rows import Images, Rows
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.left_out import LeftOut, Scored
from kcl.learner.fits.left_out_logits import by_folds, of_ridge
from kcl.learner.fits.random_layer import LayerSums, pays_off
from kcl.learner.fits.sums import Sums
from kcl.methods.shared.fixed_features import ClosedForm, ClosedFormOptions
from kcl.pipelines.sources import Source


class FromRows(Fit):
    @property
    def method(self) -> ClosedForm:
        return cast(ClosedForm, self.model.method)

    @property
    def classifier(self) -> Summed:
        return self.method.predicting_classifier

    @property
    def views(self) -> int:
        return 1 + cast(ClosedFormOptions, self.model.options).mirror_images

    @property
    def features_are_final(self) -> bool:
        return self.method.features_are_final

    @property
    def trains_features(self) -> bool:
        return self.method.adapts

    @property
    def takes_steps(self) -> bool:
        return not self.features_are_final

    @property
    def gives_rows_features(self) -> bool:
        return True

    def left_out_logits(self, left_out: LeftOut) -> Scored:
        yield from super().left_out_logits(left_out)
        if not left_out.separable.any():
            return
        classifier = self.classifier
        if isinstance(classifier, DiscriminantHead):
            yield from self._of_discriminant(classifier, left_out)
        elif isinstance(classifier, RidgeReadout):
            yield from of_ridge(classifier, left_out, self.views)
        else:
            yield from by_folds(self.method, left_out)

    def _of_discriminant(self, head: DiscriminantHead, left_out: LeftOut) -> Scored:
        if sums := self.layer_sums():
            solved = sums.discriminant
            mapping = functools.partial(with_random_layer, outputs=head.layer_width)
            groups = left_out.groups(mapping, "layer", self.views)
        else:
            solved = head.linear()
            groups = left_out.groups(unit_length, "linear", self.views)
        return ((at, solved.left_out(each)) for at, each in groups)

    def layer_sums(self) -> LayerSums | None:
        head = self.classifier
        if not (isinstance(head, DiscriminantHead) and head.layer_width):
            return None
        if not pays_off(self.catalogue):
            return None
        sums = self.memo.layer
        if sums is None or sums.catalogue.pages != self.catalogue.pages:
            self.memo.layer = LayerSums.of(self.catalogue, head.width, head.layer_width, sums)
        return self.memo.layer

    def can_leave_out(self, rows: Rows) -> np.ndarray:
        return ~(rows.shaped_features & self.trains_features)

    def outdates_calibration(self, validation: Images) -> bool:
        return len(validation) > 0

    def sums(self) -> Sums:
        self.method.count_as_learned(self.model.labels)
        return Sums(self.model, self.novelty, self.classifier, self.views)

    def _update_sums(self, change: Change, images: Source | None) -> Novelty | None:
        sums = self.sums()
        sums.follow_rows(change)
        return sums.novelty

    def _solve(self) -> None:
        if sums := self.layer_sums():
            cast(DiscriminantHead, self.classifier).take(sums.discriminant)
        else:
            self.classifier.refresh()

    def require_exact(self, operation: str) -> None:
        pass

    def merged(self, other: Fit, ids: np.ndarray, union: Catalogue) -> Fit:
        draft = self.draft(union.classes)
        if self.model.format.least_jpeg_side != other.model.format.least_jpeg_side:
            # Only the rows of reduced JPEGs are sure to be known by their files as well.
            draft.model.encoder.format = replace(self.model.format, least_jpeg_side=None)
        draft.method.count_as_learned(draft.model.labels)
        draft.classifier.absorb(cast(FromRows, other).classifier, ids)
        theirs = other.novelty and other.novelty.relabelled(ids, len(union.classes.names))
        bequeathing = self if self.unscorable_classes().any() else other
        return draft.having(
            union,
            novelty=draft.novelty and theirs and draft.novelty + theirs,
            inherited_calibration=bequeathing.inherited_calibration,
        )

    def relabelled(self, ids: np.ndarray, catalogue: Catalogue) -> Fit:
        draft = self.draft(self.classes)
        draft.classifier.clear()
        draft.classifier.absorb(self.classifier, ids)
        novelty = self.novelty and self.novelty.relabelled(ids, len(ids))
        return replace(draft, all_rows=catalogue, novelty=novelty)
