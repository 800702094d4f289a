"""A method's own values for each stored image. Within a task, variables hold them by slot."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kcl.backend import graph
from kcl.errors import InputError
from kcl.methods.variables import fill
from kcl.nn.losses import Tensor
from kcl.pipelines.streams.batch import Batch, Part
from kcl.pipelines.streams.memory import ReplayMemory


class MemoryValues:
    """Each table has a last row to spare, which takes the writes of images that are not stored."""

    def __init__(self) -> None:
        self._tables: dict[str, keras.Variable] = {}
        self._blanks: dict[str, float] = {}

    def add(self, name: str, table: keras.Variable, blank: float) -> None:
        if name in ReplayMemory.OWN_NAMES:
            raise InputError(f"The memory has its own {name}. Give your values another name.")
        self._tables[name] = table
        self._blanks[name] = blank

    def take_from(self, memory: ReplayMemory | None) -> None:
        for name, table in self._tables.items():
            none = np.zeros((0, *table.shape[1:]))
            fill(table, memory.values.get(name, none) if memory else none, self._blanks[name])

    def give_to(self, memory: Any) -> None:
        for name, table in self._tables.items():
            memory.values[name] = np.array(table.numpy()[: len(memory)])
            memory.blanks[name] = self._blanks[name]

    def begin_step(self, batch: Batch) -> Batch:
        """Reads the replayed images' values, and only then clears the slots that new ones take."""
        if not self._tables:
            return batch
        values = {
            name: ops.take(table, batch.read_slots, axis=0) for name, table in self._tables.items()
        }
        self.write(batch.stream, self._blanks)
        return batch._replace(replay_values=values)

    def write(self, rows: Part, values: dict[str, Tensor]) -> None:
        for name, new in values.items():
            if name not in self._tables:
                raise InputError(f"Declare {name} in build_parts, with add_memory_values.")
            table = self._tables[name]
            new = ops.stop_gradient(ops.convert_to_tensor(new, "float32"))
            each = ops.broadcast_to(new, (ops.size(rows.slots), *table.shape[1:]))
            graph.assign_rows(table, rows.slots % table.shape[0], each)
