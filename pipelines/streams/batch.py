"""One training step's input."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import tensorflow as tf

from kcl.backend.graph import map_tensors, take_rows
from kcl.pipelines.streams.memory import NOT_STORED


@dataclass(frozen=True)
class Part:
    """Some rows of a batch."""

    images: tf.Tensor
    labels: tf.Tensor
    features: tf.Tensor = None
    slots: tf.Tensor = None  # where the memory holds each after this step, or NOT_STORED
    values: dict[str, tf.Tensor] = field(default_factory=dict)  # the method's own, if replayed

    def __iter__(self) -> Iterator[tf.Tensor]:
        """For `images, labels = batch.stream`."""
        return iter((self.images, self.labels))

    def rows(self, selection: slice | tf.Tensor) -> "Part":
        """Those that a slice or a boolean mask selects."""
        if isinstance(selection, slice):
            return Part(**map_tensors(lambda column: column[selection], vars(self)))
        marked = tf.where(selection)[:, 0]
        return Part(**map_tensors(lambda column: take_rows(column, marked), vars(self)))


class Batch(NamedTuple):
    """Stream rows come first, then replayed ones."""

    images: tf.Tensor  # augmented, with pixels in 0..255; None beside `features`
    labels: tf.Tensor
    noise: dict[str, tf.Tensor]
    originals: tf.Tensor = None  # the images before augmentation, if the method asked for them
    write_slots: tf.Tensor = None  # where the memory puts each stream row, or NOT_STORED
    read_slots: tf.Tensor = None  # where each replayed row came from
    features: tf.Tensor = None  # stored ones, if the method asked for them and they can serve
    new_rates: dict[str, tf.Tensor] | None = None  # by optimizer group; NaN for no change
    replay_values: dict[str, tf.Tensor] | None = None  # the method's own for the replayed rows
    may_lack_replay: tf.Tensor = None  # set for fit(), whose one trace serves both kinds of step

    @property
    def stream_rows(self) -> tf.Tensor:
        return tf.size(self.write_slots)

    @property
    def stream(self) -> Part:
        rows = Part(self.images, self.labels, self.features).rows(slice(self.stream_rows))
        return replace(rows, slots=self.write_slots)

    @property
    def replay(self) -> Part:
        rows = Part(self.images, self.labels, self.features).rows(slice(self.stream_rows, None))
        if self.replay_values is None:
            return rows
        evicted = tf.reduce_any(self.read_slots[:, None] == self.write_slots, axis=1)
        slots = tf.where(evicted, NOT_STORED, self.read_slots)
        return replace(rows, slots=slots, values=self.replay_values)

    def replaying(self, chosen: tf.Tensor) -> "Batch":
        """With only those of `replay`'s rows that these numbers name."""
        chosen = tf.cast(chosen, tf.int32)
        rows = tf.concat([tf.range(self.stream_rows), self.stream_rows + chosen], axis=0)
        of_all = {
            name: getattr(self, name) for name in ("images", "labels", "originals", "features")
        }
        of_replay = {"read_slots": self.read_slots, "replay_values": self.replay_values}
        return self._replace(
            **map_tensors(lambda column: take_rows(column, rows), of_all),
            **map_tensors(lambda column: tf.gather(column, chosen), of_replay),
        )

    @property
    def unaugmented(self) -> Part:
        return Part(self.originals, self.labels, self.features)

    @property
    def has_replay(self) -> bool:
        """For a Python `if`: steps without replayed rows are traced on their own."""
        return self.read_slots.shape[0] != 0

    def step(self, index: int | tf.Tensor) -> "Batch":
        """One of several that are stacked along a first axis."""
        return map_tensors(lambda column: column[index], self)

    def without_replay(self) -> "Batch":
        """This batch, which has no replayed rows, with a shape that says so."""
        return self._replace(read_slots=tf.zeros([0], tf.int32), may_lack_replay=None)
