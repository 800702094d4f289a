"""A learner's next state in the making. Rows come and go, and then the sums follow them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kcl.classifiers.classifier import FeatureBatches
from kcl.classifiers.novelty import Novelty
from kcl.errors import InputError
from kcl.learner.assessment import Assessment, fitted
from kcl.learner.catalogue import Catalogue
from kcl.learner.learner_state import Deletion, LearnerState, all_views
from kcl.learner.left_out import Images
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.digests import short_originals, taken_by_digest

# Subtraction leaves rounding errors of the size of what was taken out. They vanish only beside
# many more rows that stay, and for few rows it costs little to add them all again.
_FEWEST_TO_SUBTRACT_FROM = 20_000
_LARGEST_SHARE_TO_SUBTRACT = 0.1


class Draft:
    """It changes the state that it is given, which must be a `copy`."""

    def __init__(self, state: LearnerState) -> None:
        self.state = state
        self._added: list[Catalogue] = []
        self._taken: list[Catalogue] = []
        self._taken_from_bare_sums: list[Source] = []
        self._sums_are_stale = not state.history  # the first update may have summed its images
        self._had_bare_sums = state.classes_with_bare_sums().any()

    def add(self, rows: Catalogue) -> None:
        self.state.catalogue += rows
        self._added.append(rows)

    def take_out(self, at: np.ndarray, images: Source | None = None) -> None:
        """A learned row that has no features leaves the sums by its image, which must be given."""
        catalogue = self.state.catalogue
        leaving = catalogue.mask(at)
        bare = catalogue.rows[leaving & ~catalogue.has_features & ~catalogue.rows.held_out]
        if len(bare) and self.state.features_are_final:
            if images is None:
                raise InputError(
                    "The learner keeps no features of some of these images, because they came "
                    "under keep_features=False or an earlier kcl. Give the images themselves."
                )
            images = taken_by_digest(images, bare.digests)
            self._taken_from_bare_sums.append(replace(images, labels=bare.labels))
        self._taken.append(catalogue.only(leaving & catalogue.has_features))
        self.state.catalogue = catalogue.only(~leaving)

    def delete(self, at: np.ndarray, images: Source | None = None) -> None:
        """`take_out` for good: older versions and feature caches lose these images too."""
        if not len(at):
            return
        rows = self.state.catalogue.rows[at]
        if not rows.held_out.all():
            require_closed_form(self.state, "Taking images out")
        if rows.shaped_features.any():
            raise InputError(
                "These images came with the update that trained the backbone or its adapter, or "
                "gave the patch filters. Their mark on the features cannot be taken out. Teach a "
                "new learner without them."
            )
        self._note_deletion(at, images)
        self.take_out(at, images)

    def forget(self, label: int) -> None:
        """What its images without features have added to a pooled scatter stays there."""
        catalogue = self.state.catalogue
        leaving = catalogue.rows.labels == label
        self._note_deletion(np.flatnonzero(leaving), forgotten=[label])
        self._taken.append(catalogue.only(leaving & catalogue.has_features))
        self.state.catalogue = catalogue.only(~leaving)
        self.state.untraced -= {label}

    def _note_deletion(
        self, at: np.ndarray, images: Source | None = None, forgotten: Sequence[int] = ()
    ) -> None:
        rows = self.state.catalogue.rows[at]
        originals = rows.originals
        if images is not None and not originals.all():
            originals = short_originals(images)
        deletion = Deletion(
            digests=rows.digests,
            originals=np.append(originals, rows.files),
            classes=self.state.all_names(rows.labels.tolist()),
            forgotten=self.state.all_names(forgotten),
        )
        self.state.deletions += (deletion,)

    def finish(self, given: Images | None = None) -> tuple[LearnerState, Assessment]:
        """A class without a learned image goes. `given` are more images to score."""
        state = self.state
        labels = state.labels
        emptied = labels[state.class_sizes()[labels] == 0]
        if len(emptied) == len(labels):
            raise InputError("That is all that the learner knows. Delete the learner instead.")
        held_out = np.flatnonzero(np.isin(state.catalogue.rows.labels, emptied))
        if len(held_out):
            self._note_deletion(held_out)
            self.take_out(held_out)
        if not state.features_are_final:
            state.novelty = None
        elif self._should_rebuild():
            self._rebuild()
        else:
            self._adjust(emptied)
        state.forget(emptied.tolist())
        if isinstance(state.method, ClosedForm):
            state.method.predicting_classifier.refresh()
        state.former_names = {
            name: label for name, label in state.former_names.items() if state.names[label]
        }

        if given is not None:
            given = given[np.isin(given.labels, state.labels)]
        assessment = Assessment.of(state, given)
        state = fitted(state, assessment)
        # What cannot be derived from the rows again is handed down to later states.
        passing = given is not None and (len(given) or not isinstance(state.method, ClosedForm))
        if passing and state.classes_beyond_scoring().any():
            state = replace(state, inherited_calibration=state.calibration)
        return state, assessment

    def _should_rebuild(self) -> bool:
        state = self.state
        if state.classes_with_bare_sums().any():
            return False
        if self._sums_are_stale or self._had_bare_sums or self._taken_from_bare_sums:
            return True
        taken = sum(map(len, self._taken))
        method = state.method
        exact = not isinstance(method, ClosedForm) or method.predicting_classifier.subtracts_exactly
        staying = len(state.catalogue)
        negligible = (
            staying >= _FEWEST_TO_SUBTRACT_FROM and taken < _LARGEST_SHARE_TO_SUBTRACT * staying
        )
        return taken > 0 and not (exact and negligible)

    def _rebuild(self) -> None:
        state = self.state
        state.novelty = Novelty.none(len(state.names), state.width)
        if isinstance(state.method, ClosedForm):
            state.method.count_as_learned(state.labels)
            state.method.predicting_classifier.clear()
        self._add_to_sums([state.catalogue], sign=1.0)

    def _adjust(self, emptied: np.ndarray) -> None:
        state = self.state
        if isinstance(state.method, ClosedForm):
            state.method.count_as_learned(state.labels)
        self._add_to_sums(self._added, sign=1.0)
        self._add_to_sums(self._taken, sign=-1.0)
        embedded = state.method.image_encoder.embed_batches
        for images in self._taken_from_bare_sums:
            views = Source.join([images, images.mirrored()][: state.views])
            if isinstance(state.method, ClosedForm):
                state.method.predicting_classifier.add(embedded(views), sign=-1.0)
            if state.novelty is not None:
                state.novelty = state.novelty.adding(embedded(images), sign=-1.0)
        if state.novelty is not None:
            state.novelty = state.novelty.without_classes(emptied)

    def _add_to_sums(self, parts: list[Catalogue], sign: float) -> None:
        state = self.state

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for part in parts:
                yield from part.batches(~part.rows.held_out)

        if not any(map(len, parts)):
            return
        if isinstance(state.method, ClosedForm):
            state.method.predicting_classifier.add(all_views(batches()), sign)
        if state.novelty is not None:
            state.novelty = state.novelty.adding(_first_views(batches()), sign)


def _first_views(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> FeatureBatches:
    return ((features[:, 0], labels) for features, labels in batches)


def as_kept(state: LearnerState) -> LearnerState:
    """Under `keep_features=False`, the learned rows now give up their features."""
    if state.keep_features:
        return state
    return replace(
        state,
        catalogue=state.catalogue.without_learned_features(),
        inherited_calibration=state.calibration,
        novelty=state.novelty and replace(state.novelty, inherited=state.novelty.reference),
    )


def require_closed_form(state: LearnerState, operation: str) -> ClosedForm:
    if not isinstance(state.method, ClosedForm):
        raise InputError(
            f"{operation} would not be exact: {state.entry.name} learns by gradient steps. It "
            "needs a closed-form method, such as ridge."
        )
    return state.method
