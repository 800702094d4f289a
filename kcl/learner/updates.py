"""One update of a learner: train a copy, score it, and accept it or undo it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

import keras
import numpy as np

from kcl.engine.devices import check_fits, connect
from kcl.engine.phases import task_stream
from kcl.engine.steps import runner_for
from kcl.engine.teaching import Engine
from kcl.learner import guards, review
from kcl.learner.learner_state import Features, LearnerState
from kcl.learner.novelty import Novelty
from kcl.learner.repeats import among
from kcl.learner.reports import Report
from kcl.learner.update_data import Lesson, under_ids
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
    how: UpdateOptions

    def apply(self, callbacks: Sequence[keras.callbacks.Callback]) -> tuple[LearnerState, Report]:
        """A dry run raises every error that can be known before training, and then returns."""
        old, how = self.state, self.how
        lesson = Lesson.of(self.data, old, how.validation_fraction)
        if lesson.report.already_learned:
            return old, lesson.report
        cluster = connect(how.execution())
        check_fits(cluster, old.entry.name, self.options)
        with cluster.strategy.scope():
            new = old.grown(list(lesson.report.new_classes), self.options, how.precision)
        stream = _stream_of(new, lesson.train, how)
        # What is trained on now can no longer serve for scoring, and nothing is scored twice.
        held = new.held_out
        new.held_out = held = held.take(~lesson.seen.holds(held.digests, held.labels, learned=True))
        own = lesson.validation_digests, lesson.validation.labels
        unheld = np.flatnonzero(~among(*own, (held.digests, held.labels)))
        validation = Source.join([lesson.validation.take(unheld), *self._extra_validation(new.ids)])
        scorable = {str(new.names[label]) for label in {*held.labels, *validation.labels}}
        guards.check_scorable(how, lesson.report, scorable)
        if how.dry_run:
            return old, lesson.report

        engine = Engine(runner_for(new.method, how.execution(), cluster), callbacks or ())
        with _undone_on_error(old.method.backbone), _features_computed_once(new):
            findings, features = _taught_and_scored(
                old, new, validation, lambda: engine.teach(stream)
            )
            steps, scored = engine.progress.total_steps, held + features
            new.novelty = _novelty_after(new, lesson.train, scored)
            suspects = review.suspects(new, lesson.train)
            report = replace(lesson.report, steps=steps, suspects=suspects, **findings)
            guards.enforce(how, report)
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
        new.seen += lesson.seen
        new.history.append(
            event(
                "learn",
                new_classes=list(report.new_classes),
                known_classes=list(report.known_classes),
                ids=sorted(new.ids[self.data.class_names[i]] for i in {*self.data.train.labels}),
                images=len(lesson.train),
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
    held, unchanging = new.held_out, old.features_are_final
    labels = np.concatenate([held.labels, validation.labels])
    earlier, before = unchanging | (labels < len(old.names)), np.full(len(labels), -1)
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


def _stream_of(state: LearnerState, source: Source, how: UpdateOptions) -> TaskStream:
    method, memory = state.method, state.memory
    if memory is not None:
        memory.share_among(
            len({*zip(memory.tasks, memory.labels, strict=True)}) + len({*source.labels})
        )
    name = state.options.outside_images
    outside = load_outside(name, state.format, how.pixel_range).train if name else None
    return task_stream(method, source, method.tasks_begun, memory, outside)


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
