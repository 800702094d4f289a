"""One update of a learner: train a copy, score it, and accept it or undo it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import keras
import numpy as np

from kcl.engine.phases import task_stream
from kcl.engine.steps import runner_for
from kcl.engine.strategies import connect
from kcl.engine.tasks import Engine
from kcl.options.learner import UpdateOptions
from kcl.options.methods import MethodOptions
from kcl.pipelines.datasets import load_outside
from kcl.pipelines.errors import InputError, first_few
from kcl.pipelines.sources import Data, Source, rank_among_equals, rows_by_value
from kcl.pipelines.stream import TaskStream
from kcl.production.lessons import Lesson, under_ids
from kcl.production.novelty import Novelty
from kcl.production.repeats import among
from kcl.production.reports import Report, Scores, UpdateRejected
from kcl.production.state import Features, LearnerState

_HELD_OUT_PER_CLASS = 100


def event(action: str, **details: Any) -> dict[str, Any]:
    """An entry of a learner's history."""
    return {"time": datetime.now(UTC).isoformat(timespec="seconds"), "action": action, **details}


def features_of(state: LearnerState, source: Source) -> Features:
    return Features.of(state.method.image_encoder.embed_all(source), source.labels)


def score(state: LearnerState, features: Features) -> Scores:
    if not len(features.labels):
        return Scores()
    predicted = np.array([*state.ids.values()])[state.logits(features.values).argmax(axis=1)]
    correct, rows = predicted == features.labels, rows_by_value(features.labels)
    scored = {name: correct[rows[label]] for name, label in state.ids.items() if label in rows}
    return Scores(
        {name: 100 * float(hits.mean()) for name, hits in scored.items()},
        {name: len(hits) for name, hits in scored.items()},
    )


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
        cluster.check_fits(old.entry.name, self.options)
        with cluster.strategy.scope():
            new = old.grown(list(lesson.report.new_classes), self.options, how.precision)
        stream = _stream_of(new, lesson.train, how)
        # What is trained on now can no longer serve for scoring, and nothing is scored twice.
        held = new.held_out
        new.held_out = held = held.take(~lesson.seen.holds(held.digests, held.labels, learned=True))
        own = lesson.validation_digests, lesson.validation.labels
        unheld = np.flatnonzero(~among(*own, (held.digests, held.labels)))
        validation = Source.join([lesson.validation.take(unheld), *self._extra_validation(new.ids)])
        if how.max_forgetting is not None:
            _check_scored(old.ids, {*held.labels, *validation.labels})
        if how.dry_run:
            return old, lesson.report

        engine = Engine(runner_for(new.method, how.execution(), cluster), callbacks or ())
        unchanging, is_old = old.method.features_are_final, validation.labels < len(old.names)
        with _undone_on_error(old.method.backbone), _features_computed_once(new):
            features = features_of(old, validation.take(np.flatnonzero(unchanging | is_old)))
            before = score(old, held + features) if old.ids else Scores()
            engine.teach(stream)
            features = features if unchanging else features_of(new, validation)
            scored, steps = held + features, engine.progress.total_steps
            report = replace(lesson.report, steps=steps, before=before, after=score(new, scored))
            if how.max_forgetting is not None and (report.forgetting or 0) > how.max_forgetting:
                raise UpdateRejected(report, how.max_forgetting)
            if new.method.features_are_final:
                more = replace(features.take(np.arange(len(unheld))), digests=own[0][unheld])
                new.held_out = _latest_of_each_class(held + more)
            new.novelty = _novelty_after(new, lesson.train, scored)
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
            )
        )
        return new, replace(report, calibration_error=error)

    def _extra_validation(self, ids: dict[str, int]) -> list[Source]:
        extra = self.eval_data
        return [under_ids(extra.test or extra.train, extra.class_names, ids)] if extra else []


def _check_scored(old: dict[str, int], scored: set[int]) -> None:
    if unscored := [repr(name) for name, label in old.items() if label not in scored]:
        raise InputError(
            "max_forgetting cannot be checked: there is nothing to score "
            f"{first_few(unscored)} on.\nGive eval_data with images of every old class. "
            "With a frozen backbone, a validation_fraction in every update does as well."
        )


def _novelty_after(state: LearnerState, train: Source, validation: Features) -> Novelty | None:
    if state.novelty is None or not state.method.features_are_final:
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


def _latest_of_each_class(features: Features) -> Features:
    return features.take(rank_among_equals(features.labels[::-1])[::-1] < _HELD_OUT_PER_CLASS)
