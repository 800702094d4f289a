"""What a run and a learner both hold: a method, its replay memory and the classes' names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kcl.encoders.encoder import Encoder
from kcl.methods.base import Method
from kcl.methods.growth import grown_for_next_task
from kcl.methods.variables import Arrays, Variables, get_state, set_state
from kcl.options.methods import MethodOptions
from kcl.options.registry import Entry
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.randomness import Noise
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.memory import ReplayMemory
from kcl.pipelines.streams.task_stream import TaskStream

_ROWS_AT_ONCE = 256


@dataclass
class State:
    entry: Entry
    method: Method
    memory: ReplayMemory | None
    names: list[str | None]  # by class id; None once a class is forgotten

    @classmethod
    def build(
        cls,
        entry: Entry,
        encoder: Encoder,
        options: MethodOptions,
        names: Sequence[str | None],
        *,
        seed: int,
        precision: str = "float32",
        tasks_begun: int = 0,
        **fields: Any,
    ) -> Self:
        """A state that has learned nothing, with room for these classes and so many tasks."""
        capacity = max(len(names), 1)  # no layer can have an empty axis
        method_class = entry.method_class()
        task = max(tasks_begun - 1, 0) if method_class.overrides("grow") else 0
        method = method_class(encoder, options, capacity, seed, precision, grown_for_task=task)
        plan = options.memory_plan
        memory = ReplayMemory(plan.capacity, plan.policy, encoder.format) if plan.capacity else None
        return cls(entry=entry, method=method, memory=memory, names=list(names), **fields)

    @property
    def ids(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.names) if name is not None}

    @property
    def labels(self) -> np.ndarray:
        """The ids of the classes that have a name."""
        return np.flatnonzero([name is not None for name in self.names])

    @property
    def format(self) -> ImageFormat:
        return self.method.image_encoder.format

    @property
    def options(self) -> MethodOptions:
        return self.method.options

    @property
    def seed(self) -> int:
        return self.method.seed

    def grow_for(self, task: int) -> None:
        while self.method.overrides("grow") and self.method.grown_for_task < task:
            self.method = grown_for_next_task(self.method)

    def stream(self, source: Source, task: int, outside: Source | None = None) -> TaskStream:
        """The batches in which the method is taught these images."""
        method = self.method
        options = self.options
        encoder = method.image_encoder
        constant_features = encoder.frozen and options.augmentation == "none"
        stream = TaskStream(
            source=source,
            task=task,
            seed=self.seed,
            batch_size=options.batch_size,
            epochs=method.epochs(first_task=task == 0),
            augmentation=options.augmentation,
            drop_short_batch=options.drop_short_batch,
            memory=self.memory,
            plan=options.memory_plan,
            noise={name: Noise(*noise) for name, noise in method.noise().items()},
            encode=encoder.embed_all
            if constant_features and method.takes_stored_features
            else None,
            with_originals=method.needs_originals,
            outside=outside,
        )
        if 0 < stream.steps < options.min_steps:
            return replace(stream, epochs=math.ceil(options.min_steps / stream.steps_per_epoch))
        return stream

    def logits(self, features: np.ndarray) -> np.ndarray:
        """With a column for each class that has a name."""
        parts = np.split(features, range(_ROWS_AT_ONCE, len(features), _ROWS_AT_ONCE))
        columns = self.labels
        return np.concatenate([self.method.logits_now(part)[:, columns] for part in parts])

    def arrays_of(self, variables: Variables) -> Arrays:
        """The values of these variables of the method, and the memory."""
        arrays = get_state(self.method, variables)
        return arrays if self.memory is None else arrays | self.memory.state()

    def assign(self, variables: Variables, arrays: Arrays) -> None:
        """The reverse of `arrays_of`."""
        set_state(self.method, variables, arrays)
        if self.memory is not None:
            self.memory.restore(arrays)

    def forget(self, labels: Sequence[int]) -> None:
        if not len(labels):
            return
        self.method.forget(labels)
        for label in labels:
            self.names[label] = None
        if self.memory is not None:
            self.memory.keep(~np.isin(self.memory.labels, labels))
