"""One update of a learner: train a copy, score it, and accept it or undo it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

import keras
import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.engine.devices import check_fits, connect
from kcl.engine.steps import runner_for
from kcl.engine.teaching import Engine
from kcl.learner import guards, review
from kcl.learner.learner_state import Features, LearnerState
from kcl.learner.repeats import among
from kcl.learner.reports import Report
from kcl.learner.update_data import UpdateData, under_ids
from kcl.options.learner import UpdateOptions
from kcl.options.methods import MethodOptions
from kcl.pipelines.datasets.loading import load_outside
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.streams.task_stream import TaskStream

SCORES = ("new_accuracy", "old_accuracy", "forgetting")  # those that the history keeps


def event(action: str, **details: Any) -> dict[str, Any]:
    """An entry of a learner's history."""
    return {"time": datetime.now(UTC).isoformat(timespec="seconds"), "action": action, **details}


@dataclass(frozen=True)
class Update:
    state: LearnerState
    data: Data
    eval_data: Data | None
    options: MethodOptions
    update_options: UpdateOptions

    def apply(self, callbacks: Sequence[keras.callbacks.Callback]) -> tuple[LearnerState, Report]:
        """A dry run raises every error that can be known before training, and then returns."""
        old = self.state
        update_options = self.update_options
        prepared = UpdateData.of(self.data, old, update_options.validation_fraction)
        if prepared.report.already_learned:
            return old, prepared.report
        cluster = connect(update_options.execution())
        check_fits(cluster, old.entry.name, self.options)
        with cluster.strategy.scope():
            new = old.grown(
                list(prepared.report.new_classes), self.options, update_options.precision
            )
        stream = _stream_of(new, prepared.train, update_options)
        # What is trained on now can no longer serve for scoring, and nothing is scored twice.
        held = new.held_out
        new.held_out = held = held.take(
            ~prepared.seen.holds(held.digests, held.labels, learned=True)
        )
        own = prepared.validation_digests, prepared.validation.labels
        unheld = np.flatnonzero(~among(*own, (held.digests, held.labels)))
        validation = Source.join(
            [prepared.validation.take(unheld), *self._extra_validation(new.ids)]
        )
        scorable = {str(new.names[label]) for label in {*held.labels, *validation.labels}}
        guards.check_scorable(update_options, prepared.report, scorable)
        if update_options.dry_run:
            return old, prepared.report

        engine = Engine(
            runner_for(new.method, update_options.execution(), cluster), callbacks or ()
        )
        with _undone_on_error(old.method.backbone), _features_computed_once(new):
            findings, features = _taught_and_scored(
                old, new, validation, lambda: engine.teach(stream)
            )
            steps = engine.progress.total_steps
            scored = held + features
            new.novelty = _novelty_after(new, prepared.train, scored)
            suspects = review.suspects(new, prepared.train)
            report = replace(prepared.report, steps=steps, suspects=suspects, **findings)
            guards.enforce(update_options, report)
            if new.features_are_final:
                rows = np.arange(len(unheld))
                names = np.array(
                    [_lasting_name(validation, row, new) for row in rows.tolist()], np.str_
                )
                more = replace(features.take(rows), digests=own[0][unheld], names=names)
                new.held_out = (held + more).latest()
            # New classes alone would hide how sure of itself it wrongly is on the old ones.
            telling = not old.ids or report.old_accuracy is not None
            error = new.calibrate(scored if telling else Features.none(0))
        new.seen += prepared.seen
        new.history.append(
            event(
                "learn",
                new_classes=list(report.new_classes),
                known_classes=list(report.known_classes),
                ids=sorted(new.ids[self.data.class_names[i]] for i in {*self.data.train.labels}),
                images=len(prepared.train),
                steps=steps,
                fingerprint=self.data.fingerprint,
                scores={name: getattr(report, name) for name in SCORES},
            )
        )
        return new, replace(report, calibration_error=error)

    def _extra_validation(self, ids: dict[str, int]) -> list[Source]:
        extra = self.eval_data
        return [under_ids(extra.test or extra.train, extra.class_names, ids)] if extra else []


def _taught_and_scored(
    old: LearnerState, new: LearnerState, validation: Source, teach: Callable[[], None]
) -> tuple[dict[str, Any], Features]:
    """The report's fields that compare before with after, and the validation images' features."""
    held = new.held_out
    unchanging = old.features_are_final
    labels = np.concatenate([held.labels, validation.labels])
    earlier = unchanging | (labels < len(old.names))
    before = np.full(len(labels), -1)
    features = review.features_of(old, validation.take(np.flatnonzero(earlier[len(held.labels) :])))
    before[earlier] = review.predicted_ids(old, held + features)
    teach()
    features = features if unchanging else review.features_of(new, validation)
    after = review.predicted_ids(new, held + features)
    return {
        "before": review.scores_of(old, labels, before),
        "after": review.scores_of(new, labels, after),
        "regressions": review.regressions(new, held, validation, before, after),
        "confusions": review.confusions(new, labels, after),
    }, features


def _lasting_name(source: Source, row: int, state: LearnerState) -> str:
    """Enough to find a held-out image again, without the path on this machine."""
    name = "/".join(PurePath(source.name_of(row)).parts[-2:])
    return f"{name}, held out by update {len(state.history) + 1}"


def _novelty_after(state: LearnerState, train: Source, validation: Features) -> Novelty | None:
    if state.novelty is None or not state.features_are_final:
        return None
    embedded = state.method.image_encoder.embed_batches
    novelty = state.novelty.including(embedded(train), len(state.names))
    return novelty.referred_to(validation.values, embedded(train))


@contextlib.contextmanager
def _features_computed_once(state: LearnerState) -> Iterator[None]:
    state.method.image_encoder.cache_features("private")
    try:
        yield
    finally:
        state.method.image_encoder.cache_features(None)


def _stream_of(state: LearnerState, source: Source, update_options: UpdateOptions) -> TaskStream:
    method = state.method
    memory = state.memory
    if memory is not None:
        stored_groups = set(zip(memory.tasks, memory.labels, strict=True))
        memory.share_among(len(stored_groups) + len(set(source.labels)))
    name = state.options.outside_images
    outside = load_outside(name, state.format, update_options.pixel_range).train if name else None
    return state.stream(source, task=method.tasks_begun, outside=outside)


@contextlib.contextmanager
def _undone_on_error(backbone: keras.Model) -> Iterator[None]:
    """The backbone is the one thing that an update changes in place."""
    saved = [(v, np.array(v.numpy())) for v in backbone.variables if backbone.trainable]
    try:
        yield
    except BaseException:
        for variable, value in saved:
            variable.assign(value)
        raise
