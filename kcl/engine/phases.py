"""A task as a method sees it: its stream, and the beginning and the end of each phase."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kcl.errors import InputError
from kcl.methods.base import Method
from kcl.methods.building import check_variables
from kcl.methods.phase import Phase
from kcl.pipelines.randomness import Noise, generator
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.memory import ReplayMemory
from kcl.pipelines.streams.memory_plan import NO_MEMORY
from kcl.pipelines.streams.task_stream import TaskStream
from kcl.store.checkpoints import Progress


def new_memory(method: Method) -> ReplayMemory | None:
    plan, format = method.options.memory_plan, method.image_encoder.format
    return ReplayMemory(plan.capacity, plan.policy, format) if plan.capacity else None


def task_stream(
    method: Method,
    source: Source,
    task: int,
    memory: ReplayMemory | None,
    outside: Source | None = None,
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
        outside=outside,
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
        main = phase is next((p for p in phases if p.data is None and p.steps is None), None)
        stream = _begin_phase(method, phase, _stream_of(phase, task, main), progress.step > 0)
        yield stream
        if main:
            stream.update_memory()
        progress.phase, progress.step = progress.phase + 1, 0
    progress.phase = 0


def end_task(method: Method, task: TaskStream) -> None:
    method.end_task(task)
    method.prepare_prediction(task.source if task.memory is None else task.memory.source())
    check_variables(method)


def _stream_of(phase: Phase, task: TaskStream, main: bool) -> TaskStream:
    """The main phase draws as the task does, so that all methods see one stream."""
    epochs = task.epochs if phase.epochs is None else phase.epochs
    stream = replace(task, epochs=epochs, images_per_class=phase.images_per_class)
    if not main:
        seed = int(generator(task.seed, f"phase {phase.name}").integers(2**31))
        stream = replace(stream, seed=seed, offers=False)
    if phase.steps is not None:
        blank = Source.blank(phase.steps, task.source.format)
        return TaskStream(blank, task.task, stream.seed, 1, min(phase.steps, 1), noise=task.noise)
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
    if unknown := sorted({*(phase.groups or ())} - {*method.groups}):
        raise InputError(
            f"The phase {phase.name} names the group {unknown[0]}, which variable_groups lacks."
        )
    method.current_phase = phase
    method.train_function = None  # fit() holds an earlier phase's step
    # The one that Keras's callbacks for the learning rate act on.
    first_group = method.groups[next(iter(phase.groups or method.groups))]
    method.optimizer = first_group.optimizer(method.first_task)
    rates = {name: rates_by_step(method, name, stream) for name in method.groups}
    if not resuming:
        for name, group in method.groups.items():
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
    group = method.groups[group_name]
    factor = method.current_phase.rate_factor
    by_epoch = [group.rate(epoch, method.first_task, factor) for epoch in range(stream.epochs)]
    within_epochs = group.configs[method.first_task].factors(stream.steps)
    return (np.repeat(by_epoch, stream.steps_per_epoch) * within_epochs).astype(np.float32)
