"""Teaching a copy of a fit, scoring it, and accepting or dropping it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np

from kcl.engine.devices import check_fits, connect
from kcl.engine.steps import runner_for
from kcl.engine.teaching import Engine
from kcl.learner.catalogue.arrivals import Arrivals
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.holding_out import held_out
from kcl.learner.catalogue.identity import identified, ids_of
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.model import Model
from kcl.learner.results import Report
from kcl.learner.scoring import guards
from kcl.learner.scoring.assessment import Assessment
from kcl.learner.scoring.calibration import calibrated
from kcl.learner.scoring.captions import Captions
from kcl.learner.scoring.comparison import Comparison, scorable_classes
from kcl.learner.scoring.scores import of_known_classes, own_scores, unknown_classes
from kcl.learner.scoring.suspects import duplicates, suspects
from kcl.learner.snapshot import Snapshot
from kcl.options.learner import UpdateOptions
from kcl.options.methods import MethodOptions
from kcl.pipelines.datasets.loading import load_outside
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.streams.digests import short_digests
from kcl.pipelines.streams.task_stream import TaskStream
from kcl.prediction.reading import applicable_range

Callbacks = Sequence[keras.callbacks.Callback]

_SPARED = 0.2
_SCORES = ("new_accuracy", "old_accuracy", "forgetting")  # those that the history keeps


@dataclass(frozen=True)
class Teaching:
    start: Snapshot
    options: MethodOptions
    update_options: UpdateOptions
    eval_data: Data | None
    plan: Callable[[Arrivals], Report]  # the report, as far as it is known before training
    compare: Callable[[Fit, Assessment, Source], Comparison]  # with the validation images

    def apply(self, arrivals: Arrivals, callbacks: Callbacks = ()) -> tuple[Snapshot, Report]:
        """A dry run raises every error that can be known before training, and then returns."""
        start = self.start
        update_options = self.update_options
        cluster = connect(update_options.execution())
        check_fits(cluster, start.entry.name, self.options)
        with cluster.strategy.scope():
            draft = start.fit.draft(
                arrivals.after.classes, self.options, update_options.precision, for_training=True
            )
            draft.model.grow_for(draft.model.method.tasks_begun)
        encoder = draft.model.encoder
        if update_options.validation_fraction or (draft.takes_steps and draft.features_are_final):
            encoder.cache_features("private")  # they are needed twice
        with encoder.frozen_in(update_options.precision):
            arrivals = _sparing_some(draft, self._split(draft, arrivals))
        report = self.plan(arrivals)
        Change(arrivals.before, arrivals.after).settled()  # it refuses to leave nothing
        _forget_moved_images(draft.model, arrivals)
        stream = self._stream(draft.model, _trained_on(draft, arrivals))
        validation = self._validation(draft, arrivals)
        guards.check_scorable(update_options, report, scorable_classes(draft, arrivals, validation))
        if update_options.dry_run:
            return start, report

        engine = Engine(
            runner_for(draft.model.method, update_options.execution(), cluster), callbacks
        )
        with encoder.frozen_in(update_options.precision):
            if len(stream.source) or not draft.takes_steps:
                engine.teach(stream)
            change = with_features(draft, arrivals, start.keep_features)
        is_of_a_class = np.isin(validation.labels, change.after.classes.labels)
        validation_images = draft.images_of(validation.take(np.flatnonzero(is_of_a_class)))
        fit = calibrated(draft.finish(change, arrivals.images), validation_images)
        assessment = Assessment.of(fit, validation_images)
        report = replace(report, steps=engine.progress.total_steps)
        report = self._scored(report, fit, assessment, arrivals, validation)
        encoder.cache_features(None)
        guards.enforce(update_options, report)
        pixel_range = update_options.pixel_range or start.pixel_range
        return replace(start.with_fit(fit, change), pixel_range=pixel_range), report

    def _scored(
        self,
        report: Report,
        fit: Fit,
        assessment: Assessment,
        arrivals: Arrivals,
        validation: Source,
    ) -> Report:
        pixel_range = applicable_range(self.update_options.pixel_range, self.start.pixel_range)
        captions = Captions(fit, [arrivals.images, validation], pixel_range)
        comparison = self.compare(fit, assessment, validation)
        unscored = unknown_classes(self.eval_data, fit.classes) if self.eval_data else {}
        return replace(
            report,
            before=comparison.before,
            retained=comparison.retained,
            after=replace(own_scores(fit, assessment, captions), unscored=unscored),
            calibration_error=fit.calibration.error,
            regressions=comparison.regressions(captions),
            suspects=suspects(fit, arrivals.taught, captions),
            duplicates=duplicates(fit, arrivals, captions),
        )

    def _split(self, draft: Fit, arrivals: Arrivals) -> Arrivals:
        """Holds out a share of the new images. A dry run does so without their features."""
        fraction = self.update_options.validation_fraction
        fresh = arrivals.new & arrivals.changing
        if not (fraction and fresh.any()):
            return arrivals
        rows = arrivals.rows[fresh]
        candidates = Catalogue.of(rows)
        if not self.update_options.dry_run:
            candidates = draft.catalogued(rows, arrivals.take(fresh))
        held = rows[held_out(draft.catalogue, candidates, fraction, draft.model.seed)]
        after = arrivals.after.edited(
            arrivals.after.find(held.digests),
            held_out=True,
            shaped_features=held.shaped_features & (not draft.trains_features),
        )
        return replace(arrivals, after=after)

    def _validation(self, draft: Fit, arrivals: Arrivals) -> Source:
        """Gathers the images to score beside the rows with features, each once."""
        rows = arrivals.rows
        parts = [
            arrivals.take(rows.held_out & (rows.labels >= 0) & (not draft.gives_rows_features))
        ]
        if self.eval_data is not None:
            given = of_known_classes(self.eval_data, arrivals.after.classes)
            parts.append(identified(given, arrivals.after.rows))
        joined = Source.join(parts)
        _, firsts = np.unique(ids_of(joined), return_index=True)
        return joined.take(np.sort(firsts))

    def _stream(self, model: Model, source: Source) -> TaskStream:
        memory = model.memory
        if memory is not None and len(source):
            stored_groups = set(zip(memory.tasks, memory.labels, strict=True))
            memory.share_among(len(stored_groups) + len(set(source.labels)))
        name = model.options.outside_images
        pixel_range = self.update_options.pixel_range
        outside = load_outside(name, model.format, pixel_range).train if name else None
        return model.stream(source, task=model.method.tasks_begun, outside=outside)


def _sparing_some(draft: Fit, arrivals: Arrivals) -> Arrivals:
    """Keeps some photos from the steps that shape a closed-form classifier's features.

    It still learns them, and they are the ones on which it can score itself.
    """
    rows = arrivals.rows[arrivals.rows.learned]
    shapes_features = draft.gives_rows_features and not draft.features_are_final
    if not shapes_features or arrivals.rows.held_out.sum() >= _SPARED * len(rows):
        return arrivals
    spared = rows.digests[held_out(draft.catalogue, Catalogue.of(rows), _SPARED, draft.model.seed)]
    after = arrivals.after.edited(arrivals.after.find(spared), shaped_features=False)
    return replace(arrivals, after=after)


def lacking_features(fit: Fit, arrivals: Arrivals, keep_features: bool) -> np.ndarray:
    """Returns the positions of the update's rows that are to get features."""
    after = arrivals.after
    at = after.find(ids_of(arrivals.images))
    wanted = arrivals.changing | keep_features
    return at[wanted & ~after.has_features[at] & fit.gives_rows_features]


def with_features(fit: Fit, arrivals: Arrivals, keep_features: bool) -> Change:
    at = lacking_features(fit, arrivals, keep_features)
    return Change(arrivals.before, fit.with_features(arrivals.after, at, arrivals.images)).settled()


def scores_in(report: Report) -> dict[str, float | None]:
    return {name: getattr(report, name) for name in _SCORES}


def _forget_moved_images(model: Model, arrivals: Arrivals) -> None:
    """Drops them from the memory, which would replay their former labels."""
    moved = arrivals.before.rows.fitted[arrivals.leaving]
    if model.memory is not None and len(moved):
        model.memory.keep(~np.isin(short_digests(model.memory.source()), moved))


def _trained_on(draft: Fit, arrivals: Arrivals) -> Source:
    """Selects the images that gradient steps see."""
    relearns = draft.model.method.relearns_known_images and arrivals.changing.any()
    rows = arrivals.rows
    is_spared = ~rows.shaped_features & draft.can_leave_out(rows)
    return arrivals.take(
        (arrivals.changing | relearns) & rows.learned & ~is_spared & draft.takes_steps
    )
