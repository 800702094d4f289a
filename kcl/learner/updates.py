"""One update of a learner: teach a copy, score it, and accept it or drop it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from kcl.engine.devices import check_fits, connect
from kcl.engine.steps import runner_for
from kcl.engine.teaching import Engine
from kcl.errors import InputError, first_few
from kcl.learner import guards, review, syncing
from kcl.learner.arrivals import Arrivals, traced
from kcl.learner.catalogue import Catalogue
from kcl.learner.comparing import Comparison, scorable_classes
from kcl.learner.draft import Draft, as_kept
from kcl.learner.holding_out import held_out
from kcl.learner.learner_state import LearnerState
from kcl.learner.left_out import Images
from kcl.learner.reports import Report
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.options.learner import UpdateOptions
from kcl.options.methods import MethodOptions
from kcl.pipelines.datasets.loading import load_outside
from kcl.pipelines.images.pixels import PixelRange
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.streams.digests import short_digests, with_digests
from kcl.pipelines.streams.task_stream import TaskStream

SCORES = ("new_accuracy", "old_accuracy", "forgetting")  # those that the history keeps


@dataclass(frozen=True)
class Update:
    state: LearnerState
    data: Data
    eval_data: Data | None
    options: MethodOptions
    update_options: UpdateOptions
    synced: Path | None = None  # the folder whose rows are to become the data

    def apply(self, callbacks: Sequence[keras.callbacks.Callback]) -> tuple[LearnerState, Report]:
        """A dry run raises every error that can be known before training, and then returns."""
        update_options = self.update_options
        if update_options.validation_fraction and self.data.test is not None:
            raise InputError("The data has a test split of its own. Remove validation_fraction.")
        self.data.check_trainable()
        old = traced(self.state, self.data)
        arrivals = Arrivals.of(self.data, old)
        if self.synced:
            arrivals = syncing.as_the_folder(arrivals, old, self.synced, self.data.skipped)
        if not arrivals.change_anything:
            report = self._plan(old, arrivals)
            if update_options.dry_run:
                return self.state, report
            return _refreshed(old, arrivals, update_options.pixel_range), report

        cluster = connect(update_options.execution())
        check_fits(cluster, old.entry.name, self.options)
        with cluster.strategy.scope():
            new = old.copy(
                arrivals.new_names, self.options, update_options.precision, for_training=True
            )
            new.grow_for(new.method.tasks_begun)
        new.pixel_range = update_options.pixel_range or old.pixel_range
        encoder = new.method.image_encoder
        if update_options.validation_fraction or not isinstance(new.method, ClosedForm):
            encoder.cache_features("private")  # they are needed twice
        with encoder.frozen_in(update_options.precision):
            arrivals = self._split(new, arrivals)
        report = self._plan(old, arrivals)
        draft = _making_room(new, arrivals)
        stream = _stream_of(new, _trained_on(new, arrivals), update_options)
        validation = self._validation(new, arrivals)
        scorable = scorable_classes(old, new, arrivals.rows[arrivals.entering], validation)
        guards.check_scorable(update_options, report, scorable)
        if update_options.dry_run:
            return self.state, report

        engine = Engine(runner_for(new.method, update_options.execution(), cluster), callbacks)
        with encoder.frozen_in(update_options.precision):
            engine.teach(stream)
            draft.add(_entering(new, arrivals))
        new, assessment = draft.finish(Images.of_source(new, validation))
        captions = review.Captions(new, [arrivals.images, validation])
        comparison = Comparison.of(old, new, assessment, validation)
        after = review.own_scores(new, assessment, captions)
        report = replace(
            report,
            steps=engine.progress.total_steps,
            before=comparison.before,
            retained=comparison.retained,
            after=replace(after, unscored=self._unscored(new)),
            calibration_error=new.calibration.error,
            regressions=comparison.regressions(captions),
            suspects=review.suspects(new, arrivals.taught, captions),
            duplicates=review.duplicates(new, arrivals, captions),
        )
        encoder.cache_features(None)
        guards.enforce(update_options, report, remaining=new.ids)
        return self._recorded(as_kept(new), report, arrivals, stream), report

    def _plan(self, old: LearnerState, arrivals: Arrivals) -> Report:
        """The report, as far as it is known before training."""
        rows = arrivals.rows
        changing = arrivals.changing
        if not (old.history or changing.any()):
            names = [name for conflict in arrivals.conflicts for name in conflict]
            raise InputError(f"Every image comes under several labels: {first_few(names)}.")
        brought = np.unique(rows.labels[changing] if arrivals.change_anything else rows.labels)
        moved = np.flatnonzero(arrivals.moved)
        former_labels = old.catalogue.rows.labels[arrivals.found[moved]]
        gone = np.append(arrivals.deleted, arrivals.disputed)
        return Report(
            new_classes=tuple(arrivals.new_names),
            known_classes=tuple(str(old.names[i]) for i in brought[brought < len(old.names)]),
            old_classes=tuple(old.ids),
            images=int((~rows.held_out).sum()),
            already_learned=not arrivals.change_anything,
            known_images=int((~changing & ~rows.held_out).sum()),
            relabelled={
                arrivals.images.name_of(row): str(old.names[label])
                for row, label in zip(moved.tolist(), former_labels, strict=True)
            },
            removed=tuple(old.catalogue.rows.paths[gone]),
            duplicates=tuple(map(tuple, arrivals.copies.values())),
            conflicts=tuple(arrivals.conflicts),
            skipped=self.data.skipped,
        )

    def _split(self, new: LearnerState, arrivals: Arrivals) -> Arrivals:
        """Holds out a share of the new images. A dry run does so without their features."""
        fraction = self.update_options.validation_fraction
        fresh = np.flatnonzero(arrivals.new)
        if not (fraction and len(fresh)):
            return arrivals
        candidates = Catalogue.of(arrivals.rows[fresh])
        if not self.update_options.dry_run:
            candidates = new.catalogued(arrivals.rows[fresh], arrivals.images.take(fresh))
        held = fresh[held_out(new.catalogue, candidates, fraction, new.seed)]
        rows = arrivals.rows[np.arange(len(arrivals.rows))]
        rows.held_out[held] = True
        if new.trains_features:
            rows.shaped_features[held] = False
        return replace(arrivals, rows=rows)

    def _validation(self, new: LearnerState, arrivals: Arrivals) -> Source:
        """The images to score beside the rows with features, each once."""
        gets_features = new.features_are_final or isinstance(new.method, ClosedForm)
        without_features = arrivals.rows.held_out & (not gets_features)
        parts = [arrivals.images.take(np.flatnonzero(without_features))]
        if self.eval_data is not None:
            parts.append(with_digests(review.of_known_classes(self.eval_data, new)))
        joined = Source.join(parts)
        _, firsts = np.unique(short_digests(joined), return_index=True)
        return joined.take(np.sort(firsts))

    def _unscored(self, new: LearnerState) -> dict[str, int]:
        return review.unknown_classes(self.eval_data, new) if self.eval_data else {}

    def _recorded(
        self, new: LearnerState, report: Report, arrivals: Arrivals, stream: TaskStream
    ) -> LearnerState:
        return new.after(
            "sync" if self.synced else "learn",
            new_classes=list(report.new_classes),
            known_classes=list(report.known_classes),
            ids=np.unique(arrivals.rows.labels[arrivals.changing]).tolist(),
            images=max(len(stream.source), len(arrivals.taught)),
            relabelled=len(report.relabelled),
            removed=len(report.removed),
            steps=report.steps,
            scores={name: getattr(report, name) for name in SCORES},
        )


def _making_room(state: LearnerState, arrivals: Arrivals) -> Draft:
    """A draft without the rows that go, or that are about to be replaced."""
    state.catalogue = arrivals.noted_in(state.catalogue)
    digests = state.catalogue.rows.digests
    replaced = np.append(arrivals.rows.digests[arrivals.entering], digests[arrivals.disputed])
    draft = Draft(state)
    draft.delete(arrivals.deleted)
    draft.take_out(state.catalogue.holding(replaced), arrivals.images)
    if state.memory is not None and arrivals.moved.any():  # or it would replay the wrong label
        stored = short_digests(state.memory.source())
        state.memory.keep(~np.isin(stored, arrivals.rows.digests[arrivals.moved]))
    return draft


def _trained_on(state: LearnerState, arrivals: Arrivals) -> Source:
    """The images that gradient steps see. A classifier of sums gets its own from the rows."""
    wanted = (arrivals.changing | state.method.relearns_known_images) & ~arrivals.rows.held_out
    takes_steps = not (isinstance(state.method, ClosedForm) and state.features_are_final)
    return arrivals.images.take(np.flatnonzero(wanted & takes_steps))


def _stream_of(state: LearnerState, source: Source, update_options: UpdateOptions) -> TaskStream:
    memory = state.memory
    if memory is not None:
        stored_groups = set(zip(memory.tasks, memory.labels, strict=True))
        memory.share_among(len(stored_groups) + len(set(source.labels)))
    name = state.options.outside_images
    outside = load_outside(name, state.format, update_options.pixel_range).train if name else None
    return state.stream(source, task=state.method.tasks_begun, outside=outside)


def _entering(state: LearnerState, arrivals: Arrivals) -> Catalogue:
    at = np.flatnonzero(arrivals.entering)
    if state.features_are_final:
        return state.catalogued(arrivals.rows[at], arrivals.images.take(at))
    return Catalogue.of(arrivals.rows[at])


def _refreshed(old: LearnerState, arrivals: Arrivals, pixel_range: PixelRange) -> LearnerState:
    """Images that are already learned may still bring their features, a new name or a new path."""
    if arrivals.entering.any():
        new = old.copy()
        draft = _making_room(new, arrivals)
        draft.add(_entering(new, arrivals))
        new, _ = draft.finish()
    else:
        new = replace(old, catalogue=arrivals.noted_in(old.catalogue))
        if new.catalogue is old.catalogue:
            return old
    new = replace(new, pixel_range=pixel_range or old.pixel_range)
    return new.after("refresh", images=len(arrivals.rows))
