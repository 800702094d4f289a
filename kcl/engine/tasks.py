"""The engine, which teaches a method one task, phase by phase. Callbacks act between calls."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import keras
import numpy as np

from kcl.engine.checkpoints import Progress
from kcl.engine.steps import StepRunner
from kcl.errors import Diverged
from kcl.methods.shared.building import check_variables
from kcl.methods.shared.method import Method
from kcl.methods.shared.phase import Phase
from kcl.pipelines.errors import InputError
from kcl.pipelines.memory import ReplayMemory
from kcl.pipelines.memory_plan import NO_MEMORY
from kcl.pipelines.randomness import Noise, generator
from kcl.pipelines.sources import Source
from kcl.pipelines.stream import TaskStream


def new_memory(method: Method) -> ReplayMemory | None:
    plan, format = method.options.memory_plan, method.image_encoder.format
    return ReplayMemory(plan.capacity, plan.policy, format) if plan.capacity else None


def task_stream(
    method: Method, source: Source, task: int, memory: ReplayMemory | None
) -> TaskStream:
    options, encoder = method.options, method.image_encoder
    constant_features = encoder.frozen and options.augmentation == "none"
    stream = TaskStream(
        source,
        task,
        method.seed,
        options.batch_size,
        method.epochs(first_task=task == 0),
        options.augmentation,
        options.drop_short_batch,
        memory,
        options.memory_plan,
        {name: Noise(*noise) for name, noise in method.noise().items()},
        encoder.embed_all if constant_features and method.takes_stored_features else None,
        method.needs_originals,
    )
    if 0 < stream.steps < options.min_steps:
        return replace(stream, epochs=-(-options.min_steps // stream.steps_per_epoch))
    return stream


def phase_streams(method: Method, task: TaskStream, progress: Progress) -> Iterator[TaskStream]:
    """Begins the task and each phase that is left, and yields the phase's batches to train on."""
    if progress.phase == progress.step == 0:
        method.begin_task(task)
    while progress.phase < len(phases := method.phases(task)):
        phase = phases[progress.phase]
        main = phase is next((each for each in phases if each.data is None), None)
        stream = _stream_of(phase, task, main)
        begin_phase(method, phase, resuming=progress.step > 0)
        yield stream
        if main:
            stream.update_memory()
        progress.phase, progress.step = progress.phase + 1, 0
    progress.phase = 0


def _stream_of(phase: Phase, task: TaskStream, main: bool) -> TaskStream:
    """The main phase draws as the task does, so that all methods see one stream."""
    stream = task if phase.epochs is None else replace(task, epochs=phase.epochs)
    if not main:
        seed = int(generator(task.seed, f"phase {phase.name}").integers(2**31))
        stream = replace(stream, seed=seed, offers=False)
    if phase.data is None:
        return stream
    return replace(
        stream,
        source=phase.data,
        epochs=stream.epochs if len(phase.data) else 0,
        drop_short_batch=False,
        memory=None,
        plan=NO_MEMORY,
    )


def begin_phase(method: Method, phase: Phase, resuming: bool = False) -> None:
    if unknown := sorted({*(phase.groups or ())} - {*method.groups}):
        raise InputError(
            f"The phase {phase.name} names the group {unknown[0]}, which variable_groups lacks."
        )
    method.current_phase = phase
    method.train_function = None  # fit() holds an earlier phase's step
    # The one that Keras's callbacks for the learning rate act on.
    first_group = method.groups[next(iter(phase.groups or method.groups))]
    method.optimizer = first_group.optimizer(method.first_task)
    if not resuming:
        for group in method.groups.values():
            group.restart()
        begin_epoch(method, 0)
        if phase.begin:
            phase.begin()


def begin_epoch(method: Method, epoch: int) -> None:
    """A rate that a callback has set lasts until the schedule next changes."""
    for name, group in method.groups.items():
        rate = method.learning_rate(name, epoch)
        if epoch == 0 or rate != method.learning_rate(name, epoch - 1):
            group.optimizer(method.first_task).learning_rate = rate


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
    ) -> None:
        self._runner, self._method = runner, runner.method
        self.progress = progress or Progress()
        self._callbacks = keras.callbacks.CallbackList(list(callbacks), model=self._method)
        self._begun = self._method.stop_training = False
        self._logs: dict[str, float] = {}

    def teach(self, task: TaskStream, last: bool = True) -> None:
        """One task, or the rest of it from `progress`. `stop_training` skips its other steps."""
        method, self._clock = self._method, time.perf_counter()
        self._describe(task)
        if not self._begun:
            self._begun = True
            self._callbacks.on_train_begin()
        for stream in phase_streams(method, task, self.progress):
            self._describe(stream)
            if not method.stop_training:
                self._train(stream)
        if last or method.stop_training:  # before the end, since a callback may restore weights
            self._callbacks.on_train_end(self._logs)
        method.end_task(task)
        method.prepare_prediction(task)
        check_variables(method)

    def _describe(self, stream: TaskStream) -> None:
        sizes = {"epochs": stream.epochs, "steps": stream.steps_per_epoch}
        self._callbacks.set_params(sizes | {"phase": self._method.current_phase.name, "verbose": 1})

    def _train(self, stream: TaskStream) -> None:
        method, runner, callbacks = self._method, self._runner, self._callbacks
        start, sums, counts = self.progress.step, Counter[str](), Counter[str]()
        plan = start, runner.steps_per_call
        for call, batches in zip(stream.calls(*plan), stream.stacked_batches(*plan), strict=True):
            first = call.first_step % stream.steps_per_epoch
            if first == 0:
                begin_epoch(method, call.epoch)
            if first == 0 or call.first_step == start:
                callbacks.on_epoch_begin(call.epoch)
            callbacks.on_train_batch_begin(first)
            logs = runner(batches, call.usual) if call.usual or not runner.static_shapes else {}
            _check_finite(logs, stream.task, call.first_step)
            self._advance(call.steps)
            sums.update({name: float(values.sum()) for name, values in logs.items()})
            counts.update(dict.fromkeys(logs, call.steps))
            means = {name: float(values.mean()) for name, values in logs.items()}
            callbacks.on_train_batch_end(first + call.steps - 1, means)
            if first + call.steps == stream.steps_per_epoch or method.stop_training:
                self._logs = {name: sums.pop(name) / counts.pop(name) for name in list(sums)}
                callbacks.on_epoch_end(call.epoch, self._logs)
            if method.stop_training:
                break

    def _advance(self, steps: int) -> None:
        before, self._clock = self._clock, time.perf_counter()
        self.progress.step += steps
        self.progress.total_steps += steps
        self.progress.train_seconds += self._clock - before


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
