"""The beginning and the end of a task, and of each of its phases."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kcl.errors import InputError
from kcl.methods.base import Method
from kcl.methods.mistakes import check_variables, refuse_unscored_features, refuse_untrained_head
from kcl.methods.phase import Phase
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.memory_plan import NO_MEMORY
from kcl.pipelines.streams.task_stream import TaskStream
from kcl.store.checkpoints import Progress


def phase_streams(method: Method, task: TaskStream, progress: Progress) -> Iterator[TaskStream]:
    """Begins the task and each phase that is left, and yields the phase's batches to train on."""
    if progress.phase == progress.step == 0:
        method.begin_task(task)
        refuse_unscored_features(method)
    phases = method.phases(task)
    while progress.phase < len(phases):
        phase = phases[progress.phase]
        main = phase is _main_phase(phases)
        stream = _stream_of(phase, task, main=main)
        stream = _begin_phase(method, phase, stream, resuming=progress.step > 0)
        yield stream
        if main:
            stream.update_memory()
        progress.phase += 1
        progress.step = 0
        phases = method.phases(task)  # a later phase may train on what the memory holds now
    progress.phase = 0


def _main_phase(phases: list[Phase]) -> Phase | None:
    """The first that trains on the task with its replay. It fills the memory."""
    return next((phase for phase in phases if phase.data is None and phase.steps is None), None)


def end_task(method: Method, task: TaskStream) -> None:
    method.memory_values.give_to(task.memory)
    method.end_task(task)
    method.trace_prediction_anew()
    method.prepare_prediction(task.source if task.memory is None else task.memory.source())
    check_variables(method)
    refuse_untrained_head(method)


def _stream_of(phase: Phase, task: TaskStream, main: bool) -> TaskStream:
    """The main phase draws as the task does, so that all methods see one stream."""
    epochs = task.epochs if phase.epochs is None else phase.epochs
    stream = replace(task, epochs=epochs, images_per_class=phase.images_per_class)
    if not main:
        seed = int(generator(task.seed, f"phase {phase.name}").integers(2**31))
        stream = replace(stream, seed=seed, offers=False)
    if phase.steps is not None:
        blank = Source.blank(phase.steps, task.source.format)
        return TaskStream(
            source=blank,
            task=task.task,
            seed=stream.seed,
            batch_size=1,
            epochs=min(phase.steps, 1),
            noise=task.noise,
        )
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


def _begin_phase(method: Method, phase: Phase, stream: TaskStream, resuming: bool) -> TaskStream:
    """Returns the stream with the changes of the learning rates."""
    unknown = sorted({*(phase.groups or ())} - {*method.optimizer_groups})
    if unknown:
        raise InputError(
            f"The phase {phase.name} names the group {unknown[0]}, which variable_groups lacks."
        )
    method.current_phase = phase
    method.train_function = None  # fit() holds an earlier phase's step
    # The one that Keras's callbacks for the learning rate act on.
    first_group = method.optimizer_groups[next(iter(phase.groups or method.optimizer_groups))]
    method.optimizer = first_group.optimizer(method.first_task)
    rates = {name: rates_by_step(method, name, stream) for name in method.optimizer_groups}
    if not resuming:
        for name, group in method.optimizer_groups.items():
            group.restart()
            first_rate = group.rate(0, method.first_task, phase.rate_factor)
            if stream.steps:
                first_rate = rates[name][0]
            group.optimizer(method.first_task).learning_rate = first_rate
        if phase.begin:
            phase.begin()
    varying = {name: values for name, values in rates.items() if stream.steps and np.ptp(values)}
    return replace(stream, new_rates={name: _changes(values) for name, values in varying.items()})


def _changes(rates: np.ndarray) -> np.ndarray:
    """NaN for each step that keeps the rate of the one before."""
    changed = np.diff(rates, prepend=rates[0]) != 0
    return np.where(changed, rates, np.float32("nan"))


def rates_by_step(method: Method, group_name: str, stream: TaskStream) -> np.ndarray:
    group = method.optimizer_groups[group_name]
    factor = method.current_phase.rate_factor
    by_epoch = [group.rate(epoch, method.first_task, factor) for epoch in range(stream.epochs)]
    within_epochs = group.configs[method.first_task].factors(stream.steps)
    return (np.repeat(by_epoch, stream.steps_per_epoch) * within_epochs).astype(np.float32)
