"""The replay memory: a fixed ring of slots, filled from the front, and its write policies."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from kcl.errors import InputError
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Source, rank_among_equals

NOT_STORED = -1


class ReplayMemory:
    """Holds real copies of images between tasks. Within a task, `SlotHistory` stands in for it.

    Under the policies reservoir and ring, the stream writes to it. Under chosen, a method does,
    with `keep` and `add`. `values` holds a method's own arrays, with a row for each image.
    """

    _BY_SLOT = ("images", "labels", "tasks")
    OWN_NAMES = (*_BY_SLOT, "offered")

    def __init__(self, capacity: int, policy: str, format: ImageFormat) -> None:
        self.capacity = capacity
        self.policy = policy
        self.format = format
        self.images = np.zeros((0, *format.shape), np.uint8)
        self.labels = np.zeros(0, np.int32)
        self.tasks = np.zeros(0, np.int32)
        self.values: dict[str, np.ndarray] = {}
        self.blanks: dict[str, float] = {}  # a new image's values, where they are not zero
        self.offered = 0
        self.quota = capacity

    def __len__(self) -> int:
        return len(self.labels)

    def source(self) -> Source:
        return Source.from_array(self.images, self.labels, self.format)

    def share_among(self, groups: int) -> None:
        """Under the ring policy, give each of so many (task, class) pairs an equal share."""
        if self.policy != "ring":
            return
        if self.capacity < groups:
            raise InputError(
                f"A ring buffer needs a slot for each class of each task: {groups} here. "
                f"Raise buffer_size from {self.capacity}."
            )
        self.quota = self.capacity // groups
        self.keep_first(self.quota, self.tasks.astype(np.int64) << 32 | self.labels)

    def keep(self, kept: np.ndarray) -> None:
        for name in self._BY_SLOT:
            setattr(self, name, getattr(self, name)[kept])
        self.values = {name: column[kept] for name, column in self.values.items()}

    def keep_first(self, count: int, groups: np.ndarray) -> None:
        """Of the slots that have the same value in `groups`, keep the first `count`."""
        self.keep(rank_among_equals(groups) < count)

    def add(self, source: Source, task: int) -> None:
        """Append copies of these images."""
        self.images = np.concatenate([self.images, source.read(np.arange(len(source)))])
        self.labels = np.append(self.labels, source.labels)
        self.tasks = np.append(self.tasks, np.full(len(source), task, np.int32))
        self._blank_new_slots()

    def _blank_new_slots(self) -> None:
        for name, column in self.values.items():
            shape = (len(self) - len(column), *column.shape[1:])
            blank = np.full(shape, self.blanks.get(name, 0), column.dtype)
            self.values[name] = np.concatenate([column, blank])

    def write_slots(self, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The slot of each of a task's images, given in the order in which they are offered."""
        if self.policy == "chosen":
            return np.full(len(labels), NOT_STORED)
        if self.policy == "ring":
            return self._ring_slots(labels)
        position = np.arange(len(labels))
        drawn = random.integers(self.offered + position + 1)
        free = len(self) + position
        slots = np.where(free < self.capacity, free, drawn)
        return np.where(slots < self.capacity, slots, NOT_STORED)

    def _ring_slots(self, labels: np.ndarray) -> np.ndarray:
        """A class's first images open its slots, and later ones go round them."""
        rank = rank_among_equals(labels)
        opens = rank < self.quota
        place = labels.astype(np.int64) * self.quota + rank % self.quota
        by_place = np.argsort(place[opens])
        return len(self) + by_place[np.searchsorted(place[opens][by_place], place)]

    def take_in(self, history: "SlotHistory", pool: Source, task: int) -> None:
        """Copy the images that the slots hold at the end of a task."""
        slots = np.arange(history.filled[-1])
        rows = history.rows_at(slots, history.offers).numpy()
        self.tasks = np.append(self.tasks, np.int32(task))[np.minimum(rows, len(self))]
        self.images = pool.read(rows)
        self.labels = pool.labels[rows]
        self._blank_new_slots()
        self.offered += history.offers

    def state(self) -> dict[str, np.ndarray]:
        arrays = {name: np.asarray(getattr(self, name)) for name in self.OWN_NAMES} | self.values
        return {f"memory/{name}": array for name, array in arrays.items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        stored = (name for name in state if name.startswith("memory/"))
        arrays = {name.removeprefix("memory/"): state[name] for name in stored}
        for name in self._BY_SLOT:
            setattr(self, name, arrays.pop(name))
        self.offered = int(arrays.pop("offered"))
        self.values = arrays
        if self.policy != "ring":  # the capacity may have been lowered; a ring shares anew
            self.keep(np.arange(len(self)) < self.capacity)


@dataclass(frozen=True)
class SlotHistory:
    """Which row each slot holds at every moment of a task.

    No policy looks at the model, so a task's writes are known before it starts. The pipeline
    looks rows up here instead of moving images: any step can be made on its own, at a cost that
    hardly depends on the capacity. A moment is the number of images offered so far.
    """

    offers: int
    filled: np.ndarray  # by moment
    keys: np.ndarray  # (slot, moment) of every write as one number, in order
    rows: np.ndarray

    @classmethod
    def of(cls, stored: int, rows: np.ndarray, slots: np.ndarray) -> "SlotHistory":
        """Slots 0..stored-1 start with those rows; then `rows[i]` is written to `slots[i]`."""
        written = np.flatnonzero(slots != NOT_STORED)
        moments = len(rows) + 1
        keys = np.concatenate([np.arange(stored) * moments, slots[written] * moments + written + 1])
        order = np.argsort(keys)
        filled = np.maximum.accumulate(np.concatenate([[stored], slots + 1])).astype(np.int32)
        all_rows = np.concatenate([np.arange(stored), rows[written]])
        return cls(len(rows), filled, keys[order], all_rows[order])

    def rows_at(self, slots: tf.Tensor, moments: tf.Tensor) -> tf.Tensor:
        wanted = tf.cast(slots, tf.int64) * (self.offers + 1) + tf.cast(moments, tf.int64)
        latest = tf.searchsorted(self.keys, tf.reshape(wanted, [-1]), side="right") - 1
        return tf.reshape(tf.gather(self.rows, latest), tf.shape(wanted))
