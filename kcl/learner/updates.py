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
from kcl.learner import format_1
from kcl.learner.catalogue import syncing
from kcl.learner.catalogue.arrivals import Arrivals
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.holding_out import held_out
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.model import Model
from kcl.learner.results import Report
from kcl.learner.scoring import guards
from kcl.learner.scoring.calibration import calibrated
from kcl.learner.scoring.captions import Captions
from kcl.learner.scoring.comparison import Comparison, scorable_classes
from kcl.learner.scoring.scores import of_known_classes, own_scores, unknown_classes
from kcl.learner.scoring.suspects import duplicates, suspects
from kcl.learner.snapshot import Snapshot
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
    snapshot: Snapshot
    data: Data
    eval_data: Data | None
    options: MethodOptions
    update_options: UpdateOptions
    synced: Path | None = None  # the folder whose rows are to become the data

    def apply(self, callbacks: Sequence[keras.callbacks.Callback]) -> tuple[Snapshot, Report]:
        """A dry run raises every error that can be known before training, and then returns."""
        update_options = self.update_options
        if update_options.validation_fraction and self.data.test is not None:
            raise InputError("The data has a test split of its own. Remove validation_fraction.")
        self.data.check_trainable()
        old = format_1.with_rows_of(self.snapshot, self.data)
        arrivals = Arrivals.of(
            self.data,
            old.catalogue,
            old.history,
            keeps_paths=old.keep_features,
            keeps_features=old.keep_features and old.fit.features_are_final,
            shapes_features=old.next_update_shapes_features,
        )
        if self.synced:
            if not old.keep_features:
                raise InputError(
                    "sync needs each image's path, and this learner was made with "
                    "keep_features=False. Use learn and unlearn."
                )
            arrivals = syncing.as_the_folder(
                arrivals, old.catalogue, self.synced, self.data.skipped
            )
        if not arrivals.change_anything:
            report = self._plan(old, arrivals)
            if update_options.dry_run:
                return self.snapshot, report
            return _refreshed(old, arrivals, update_options.pixel_range), report

        cluster = connect(update_options.execution())
        check_fits(cluster, old.entry.name, self.options)
        with cluster.strategy.scope():
            draft = old.fit.draft(
                arrivals.classes, self.options, update_options.precision, for_training=True
            )
            draft.model.grow_for(draft.model.method.tasks_begun)
        encoder = draft.model.encoder
        if update_options.validation_fraction or (draft.takes_steps and draft.features_are_final):
            encoder.cache_features("private")  # they are needed twice
        with encoder.frozen_in(update_options.precision):
            arrivals = self._split(draft, arrivals)
        report = self._plan(old, arrivals)
        if not old.catalogue.rows.held_out[arrivals.deleted].all():
            old.fit.require_exact("Taking images out")
        change = arrivals.making_room(old.catalogue)
        _forget_moved_images(draft.model, arrivals)
        stream = _stream_of(draft.model, _trained_on(draft, arrivals), update_options)
        validation = self._validation(draft, arrivals)
        scorable = scorable_classes(old.fit, draft, arrivals.rows[arrivals.entering], validation)
        guards.check_scorable(update_options, report, scorable)
        if update_options.dry_run:
            return self.snapshot, report

        runner = runner_for(draft.model.method, update_options.execution(), cluster)
        engine = Engine(runner, callbacks)
        with encoder.frozen_in(update_options.precision):
            engine.teach(stream)
            change = change.to(change.after + _entering(draft, arrivals)).settled()
        validation_images = draft.images_of(validation)
        fit, assessment = calibrated(draft.finish(change, arrivals.images), validation_images)
        captions = Captions(fit, [arrivals.images, validation])
        comparison = Comparison.of(old.fit, fit, assessment, validation)
        after = own_scores(fit, assessment, captions)
        unscored = unknown_classes(self.eval_data, fit.classes) if self.eval_data else {}
        report = replace(
            report,
            steps=engine.progress.total_steps,
            before=comparison.before,
            retained=comparison.retained,
            after=replace(after, unscored=unscored),
            calibration_error=fit.calibration.error,
            regressions=comparison.regressions(captions),
            suspects=suspects(fit, arrivals.taught, captions),
            duplicates=duplicates(fit, arrivals, captions),
        )
        encoder.cache_features(None)
        guards.enforce(update_options, report, remaining=fit.classes.ids)
        new = old.with_fit(fit, change)
        new = replace(new, pixel_range=update_options.pixel_range or old.pixel_range)
        return self._recorded(new, report, arrivals, stream), report

    def _plan(self, old: Snapshot, arrivals: Arrivals) -> Report:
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
            known_classes=tuple(
                str(old.classes.names[i]) for i in brought[brought < len(old.classes.names)]
            ),
            old_classes=tuple(old.classes.ids),
            images=int((~rows.held_out).sum()),
            already_learned=not arrivals.change_anything,
            known_images=int((~changing & ~rows.held_out).sum()),
            relabelled={
                arrivals.images.name_of(row): str(old.classes.names[label])
                for row, label in zip(moved.tolist(), former_labels, strict=True)
            },
            removed=tuple(old.catalogue.rows.paths[gone]),
            duplicates=tuple(map(tuple, arrivals.copies.values())),
            conflicts=tuple(arrivals.conflicts),
            skipped=self.data.skipped,
        )

    def _split(self, draft: Fit, arrivals: Arrivals) -> Arrivals:
        """Holds out a share of the new images. A dry run does so without their features."""
        fraction = self.update_options.validation_fraction
        fresh = np.flatnonzero(arrivals.new)
        if not (fraction and len(fresh)):
            return arrivals
        candidates = Catalogue.of(arrivals.rows[fresh])
        if not self.update_options.dry_run:
            candidates = draft.catalogued(arrivals.rows[fresh], arrivals.images.take(fresh))
        held = fresh[held_out(draft.catalogue, candidates, fraction, draft.model.seed)]
        rows = arrivals.rows[np.arange(len(arrivals.rows))]
        rows.held_out[held] = True
        if draft.trains_features:
            rows.shaped_features[held] = False
        return replace(arrivals, rows=rows)

    def _validation(self, draft: Fit, arrivals: Arrivals) -> Source:
        """The images to score beside the rows with features, each once."""
        without_features = arrivals.rows.held_out & (not draft.gives_rows_features)
        parts = [arrivals.images.take(np.flatnonzero(without_features))]
        if self.eval_data is not None:
            parts.append(with_digests(of_known_classes(self.eval_data, arrivals.classes)))
        joined = Source.join(parts)
        _, firsts = np.unique(short_digests(joined), return_index=True)
        return joined.take(np.sort(firsts))

    def _recorded(
        self, new: Snapshot, report: Report, arrivals: Arrivals, stream: TaskStream
    ) -> Snapshot:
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


def _forget_moved_images(model: Model, arrivals: Arrivals) -> None:
    """Drops them from the memory, which would replay their former labels."""
    if model.memory is not None and arrivals.moved.any():
        stored = short_digests(model.memory.source())
        model.memory.keep(~np.isin(stored, arrivals.rows.digests[arrivals.moved]))


def _trained_on(draft: Fit, arrivals: Arrivals) -> Source:
    """Selects the images that gradient steps see."""
    wanted = arrivals.changing | draft.model.method.relearns_known_images
    return arrivals.images.take(
        np.flatnonzero(wanted & ~arrivals.rows.held_out & draft.takes_steps)
    )


def _stream_of(model: Model, source: Source, update_options: UpdateOptions) -> TaskStream:
    memory = model.memory
    if memory is not None:
        stored_groups = set(zip(memory.tasks, memory.labels, strict=True))
        memory.share_among(len(stored_groups) + len(set(source.labels)))
    name = model.options.outside_images
    outside = load_outside(name, model.format, update_options.pixel_range).train if name else None
    return model.stream(source, task=model.method.tasks_begun, outside=outside)


def _entering(fit: Fit, arrivals: Arrivals) -> Catalogue:
    at = np.flatnonzero(arrivals.entering)
    if fit.gives_rows_features:
        return fit.catalogued(arrivals.rows[at], arrivals.images.take(at))
    return Catalogue.of(arrivals.rows[at])


def _refreshed(old: Snapshot, arrivals: Arrivals, pixel_range: PixelRange) -> Snapshot:
    """Notes what known images bring: their features, a new name or a new path."""
    if arrivals.entering.any():
        change = arrivals.making_room(old.catalogue)
        new = old.changed(change.to(change.after + _entering(old.fit, arrivals)), arrivals.images)
    else:
        catalogue = arrivals.noted_in(old.catalogue)
        if catalogue is old.catalogue:
            return old
        new = replace(old, fit=old.fit.having(catalogue))
    new = replace(new, pixel_range=pixel_range or old.pixel_range)
    return new.after("refresh", images=len(arrivals.rows))
