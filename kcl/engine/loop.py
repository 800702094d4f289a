"""The loop over one task's steps. Callbacks act between calls."""

from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np

from kcl.engine.steps import StepRunner
from kcl.errors import Diverged
from kcl.methods.shared.method import Method
from kcl.options.methods import MethodOptions
from kcl.pipelines.images import ImageFormat
from kcl.pipelines.memory import ReplayMemory
from kcl.pipelines.randomness import Noise
from kcl.pipelines.sources import Source
from kcl.pipelines.stream import TaskStream


def new_memory(options: MethodOptions, format: ImageFormat) -> ReplayMemory | None:
    plan = options.memory_plan
    return ReplayMemory(plan.capacity, plan.policy, format) if plan.capacity else None


def task_stream(
    method: Method, source: Source, task: int, memory: ReplayMemory | None
) -> TaskStream:
    options = method.options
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
        None if method.needs_images else method.embed_now,
        method.needs_originals,
    )
    if 0 < stream.steps < options.min_steps:
        return replace(stream, epochs=-(-options.min_steps // stream.steps_per_epoch))
    return stream


def train_task(
    runner: StepRunner,
    stream: TaskStream,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    start: int = 0,
) -> None:
    """Learn one task, or the rest of it from step `start`.

    `on_train_batch_end` gets the number of a call's last step, and the means of its steps' logs.
    """
    method = runner.method
    hooks = keras.callbacks.CallbackList(list(callbacks), model=method, steps=stream.steps)
    if start == 0:
        method.begin_task(stream)
    plan = start, runner.steps_per_call
    for call, batches in zip(stream.calls(*plan), stream.stacked_batches(*plan), strict=True):
        end = call.first_step + call.steps
        if call.first_step == start or call.first_step % stream.steps_per_epoch == 0:
            method.begin_epoch(call.epoch)
            hooks.on_epoch_begin(call.epoch)
        hooks.on_train_batch_begin(call.first_step)
        logs = runner(batches, call.usual) if call.usual or not runner.static_shapes else {}
        _check_finite(logs, stream.task, call.first_step)
        means = {name: float(values.mean()) for name, values in logs.items()}
        hooks.on_train_batch_end(end - 1, means)
        if end % stream.steps_per_epoch == 0:
            hooks.on_epoch_end(call.epoch, means)
    stream.update_memory()
    method.end_task(stream)
    method.prepare_prediction(stream)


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
