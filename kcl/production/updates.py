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
from kcl.pipelines.names import refuse_look_alikes
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.stream import TaskStream
from kcl.production.novelty import Novelty
from kcl.production.reports import Report, Scores, UpdateRejected
from kcl.production.state import Features, LearnerState

_HELD_OUT_PER_CLASS = 100


def event(action: str, **details: Any) -> dict[str, Any]:
    """An entry of a learner's history."""
    return {"time": datetime.now(UTC).isoformat(timespec="seconds"), "action": action, **details}


def under_ids(source: Source, names: Sequence[str], ids: dict[str, int]) -> Source:
    """The source with a learner's class ids as labels, less the classes that it does not know."""
    refuse_look_alikes([*ids, *names])
    return source.relabel(np.array([ids.get(name, -1) for name in names]))


def features_of(state: LearnerState, source: Source) -> Features:
    return Features(state.method.image_encoder.embed_all(source), source.labels)


def score(state: LearnerState, features: Features) -> Scores:
    if not len(features.labels):
        return Scores()
    predicted = np.array([*state.ids.values()])[state.logits(features.values).argmax(axis=1)]
    correct = predicted == features.labels
    scored = {name: correct[features.labels == label] for name, label in state.ids.items()}
    scored = {name: hits for name, hits in scored.items() if len(hits)}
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

    def plan(self) -> Report:
        """What the update would do. It raises every error that can be known before training."""
        data, old = self.data, self.state.ids
        refuse_look_alikes([*old, *data.class_names])
        taught = [data.class_names[label] for label in np.unique(data.train.labels)]
        if strays := [repr(name) for name in data.class_names if name not in {*taught, *old}]:
            raise InputError(
                f"There are test images but no training images of {first_few(strays)}."
            )
        report = Report(
            new_classes=tuple(name for name in taught if name not in old),
            known_classes=tuple(name for name in taught if name in old),
            old_classes=tuple(old),
            images=len(data.train),
            already_learned=any(
                entry.get("fingerprint") == data.fingerprint and {*entry["ids"]} & {*old.values()}
                for entry in self.state.history
            ),
        )
        if self.how.max_forgetting is not None and not report.already_learned:
            scored = {*self.state.held_out.labels, *self._validation(old).labels}
            if unscored := [repr(name) for name, label in old.items() if label not in scored]:
                raise InputError(
                    "max_forgetting cannot be checked: there is nothing to score "
                    f"{first_few(unscored)} on.\nGive eval_data with images of every old class. "
                    "With a frozen backbone, a validation_fraction in every update does as well."
                )
        return report

    def _own_validation(self, ids: dict[str, int]) -> Source:
        source = self.data.test or self.data.train.take(np.arange(0))
        return under_ids(source, self.data.class_names, ids)

    def _validation(self, ids: dict[str, int]) -> Source:
        """The data's own validation images, then those of `eval_data`."""
        parts, extra = [self._own_validation(ids)], self.eval_data
        if extra is not None:
            parts.append(under_ids(extra.test or extra.train, extra.class_names, ids))
        return Source.join(parts)

    def apply(self, callbacks: Sequence[keras.callbacks.Callback]) -> tuple[LearnerState, Report]:
        report, old = self.plan(), self.state
        if report.already_learned:
            return old, report
        cluster = connect(self.how.execution())
        cluster.check_fits(old.entry.name, self.options)
        with cluster.strategy.scope():
            new = old.grown(list(report.new_classes), self.options, self.how.precision)
        engine = Engine(runner_for(new.method, self.how.execution(), cluster), callbacks)
        train = under_ids(self.data.train, self.data.class_names, new.ids)
        validation = self._validation(new.ids)
        unchanging = old.method.features_are_final
        with _undone_on_error(old.method.backbone), _features_computed_once(new):
            features = features_of(old, validation if unchanging else self._validation(old.ids))
            before = score(old, old.held_out + features) if old.ids else Scores()
            engine.teach(_stream_of(new, train, self.how))
            steps = engine.progress.total_steps
            features = features if unchanging else features_of(new, validation)
            scored = old.held_out + features
            report = replace(report, steps=steps, before=before, after=score(new, scored))
            limit = self.how.max_forgetting
            if limit is not None and (report.forgetting or 0) > limit:
                raise UpdateRejected(report, limit)
            if new.method.features_are_final:
                held_out = features.take(np.arange(len(self._own_validation(new.ids))))
                new.held_out = _latest_of_each_class(old.held_out + held_out)
            new.novelty = _novelty_after(new, train, scored)
            # New classes alone would hide how sure of itself it wrongly is on the old ones.
            telling = not old.ids or report.old_accuracy is not None
            error = new.calibrate(scored if telling else Features.none(0))
            report = replace(report, calibration_error=error)
        new.history.append(
            event(
                "learn",
                new_classes=list(report.new_classes),
                known_classes=list(report.known_classes),
                ids=np.unique(train.labels).tolist(),
                images=len(train),
                steps=steps,
                fingerprint=self.data.fingerprint,
            )
        )
        return new, report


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
    kept = np.zeros(len(features.labels), bool)
    for label in np.unique(features.labels):
        kept[np.flatnonzero(features.labels == label)[-_HELD_OUT_PER_CLASS:]] = True
    return features.take(kept)
