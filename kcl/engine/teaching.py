"""The engine, which teaches a method one task, phase by phase. Callbacks act between calls."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np

from kcl.engine.phases import end_task, phase_streams
from kcl.engine.steps import StepRunner
from kcl.errors import Diverged, InputError
from kcl.methods.base import Method
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import Call, TaskStream
from kcl.store.checkpoints import Progress


class Pauses(NamedTuple):
    """Something to do every so many steps, with the images that the method has at hand."""

    every: int
    action: Callable[[Source], None]


class Engine:
    """Teaches tasks to a runner's method, and tells Keras callbacks as `fit` would.

    Each phase counts its epochs from 0. `on_train_batch_end` comes once a call, with the number of
    its last step in the epoch and the means of its steps' logs.
    """

    def __init__(
        self,
        runner: StepRunner,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        progress: Progress | None = None,
        pauses: Pauses | None = None,
    ) -> None:
        self._runner = runner
        self._pauses = pauses
        self.progress = progress or Progress()
        listed = isinstance(callbacks, Sequence)
        if not (listed and all(isinstance(each, keras.callbacks.Callback) for each in callbacks)):
            raise InputError(
                f"callbacks must be a list of Keras callbacks. Received {callbacks!r}."
            )
        self._callbacks = keras.callbacks.CallbackList(list(callbacks), model=self._method)
        self._begun = self._method.stop_training = False
        self._logs: dict[str, float] = {}

    @property
    def _method(self) -> Method:
        return self._runner.method

    def introduce_method(self) -> None:
        """To the callbacks, since one that grows is another model in each task."""
        self._method.stop_training = False
        self._callbacks.set_model(self._method)

    def teach(self, task: TaskStream, last: bool = True) -> None:
        """One task, or the rest of it from `progress`. `stop_training` skips its other steps."""
        method = self._method
        self._start_meters()
        self._describe(task)
        if not self._begun:
            self._begun = True
            self._callbacks.on_train_begin()
        for stream in phase_streams(method, task, self.progress):
            self._describe(stream)
            if stream.steps and not method.stop_training:
                self._train(stream, task)
        if last or method.stop_training:  # before the end, since a callback may restore weights
            self._callbacks.on_train_end(self._logs)
        end_task(method, task)
        self._advance(0)

    def _describe(self, stream: TaskStream) -> None:
        sizes = {"epochs": stream.epochs, "steps": stream.steps_per_epoch}
        self._callbacks.set_params(sizes | {"phase": self._method.current_phase.name, "verbose": 1})

    def _train(self, stream: TaskStream, task: TaskStream) -> None:
        """The rest of one phase."""
        start = self.progress.step
        shard = self._method.image_encoder.workers.shard
        stream = replace(stream, pauses=self._pausing_steps(stream), shard=shard)
        calls = stream.calls(start, most_steps=self._runner.steps_per_call)
        dataset = stream.stacked_batches(start, most_steps=self._runner.steps_per_call)
        if start:  # stored features were counted when they were first computed
            self._start_meters()
        sums = Counter[str]()
        counts = Counter[str]()
        for call, batches in zip(calls, dataset, strict=True):
            first = call.first_step % stream.steps_per_epoch
            if first == 0 or call.first_step == start:
                self._callbacks.on_epoch_begin(call.epoch)
            self._callbacks.on_train_batch_begin(first)
            logs = self._take_steps(call, batches)
            _check_finite(logs, stream.task, call.first_step)
            self._advance(call.steps)
            if self._pauses and self.progress.step in stream.pauses:
                at_hand = stream.at_hand(self.progress.step) if stream.offers else task.at_hand()
                self._pauses.action(at_hand)
                self._start_meters()

            sums.update({name: float(values.sum()) for name, values in logs.items()})
            counts.update(dict.fromkeys(logs, call.steps))
            means = {name: float(values.mean()) for name, values in logs.items()}
            self._callbacks.on_train_batch_end(first + call.steps - 1, means)
            if first + call.steps == stream.steps_per_epoch or self._method.stop_training:
                self._logs = {name: sums[name] / counts[name] for name in sums}
                sums.clear()
                counts.clear()
                self._callbacks.on_epoch_end(call.epoch, self._logs)
            if self._method.stop_training:
                break

    def _take_steps(self, call: Call, batches: Batch) -> dict[str, np.ndarray]:
        workers = self._method.image_encoder.workers
        batches = batches._replace(
            images=workers.all_images(batches.images, batches.labels.shape),
            originals=workers.all_images(batches.originals, batches.labels.shape),
        )
        if self._runner.static_shapes and not call.usual:
            return {}
        return self._runner(batches, usual=call.usual)

    def _pausing_steps(self, stream: TaskStream) -> range:
        if self._pauses is None:
            return range(0)
        before = self.progress.lifetime_steps - self.progress.step
        every = self._pauses.every
        return range(every - before % every, stream.steps + 1, every)

    def _start_meters(self) -> None:
        self._clock = time.perf_counter()
        self._passes = self._method.image_encoder.passes()

    def _advance(self, steps: int) -> None:
        progress = self.progress
        clock = self._clock
        passes = self._passes
        self._start_meters()
        progress.step += steps
        progress.total_steps += steps
        progress.train_seconds += self._clock - clock
        if self._method.image_encoder.has_uncounted_passes:
            progress.passes = None
        if progress.passes is not None:
            progress.passes = (progress.passes + self._passes - passes).tolist()


def _check_finite(logs: dict[str, np.ndarray], task: int, first_step: int) -> None:
    if not logs or np.isfinite(logs["loss"]).all():
        return
    step = int(np.argmin(np.isfinite(logs["loss"])))
    terms = [
        f"{name.removeprefix('loss/')} is {values[step]}"
        for name, values in logs.items()
        if name.startswith("loss/") and not np.isfinite(values[step])
    ]
    raise Diverged(
        f"The loss is not finite at step {first_step + step + 1} of task {task + 1}: "
        f"{', '.join(terms) or 'the sum overflows'}. Lower the learning rate or that term's weight."
    )
