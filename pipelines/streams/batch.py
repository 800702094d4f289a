"""One training step's input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from kcl.backend.graph import map_tensors


@dataclass(frozen=True)
class Part:
    """Some rows of a batch."""

    images: tf.Tensor
    labels: tf.Tensor
    features: tf.Tensor = None

    def __iter__(self) -> Iterator[tf.Tensor]:
        """For `images, labels = batch.stream`."""
        return iter((self.images, self.labels))

    def rows(self, selection: slice | tf.Tensor) -> "Part":
        """Those that a slice or a boolean mask selects."""
        return Part(**map_tensors(lambda column: column[selection], vars(self)))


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
    may_lack_replay: tf.Tensor = None  # set for fit(), whose one trace serves both kinds of step

    @property
    def stream_rows(self) -> tf.Tensor:
        return tf.size(self.write_slots)

    @property
    def stream(self) -> Part:
        return Part(self.images, self.labels, self.features).rows(slice(self.stream_rows))

    @property
    def replay(self) -> Part:
        return Part(self.images, self.labels, self.features).rows(slice(self.stream_rows, None))

    @property
    def unaugmented(self) -> Part:
        return Part(self.originals, self.labels, self.features)

    @property
    def has_replay(self) -> bool:
        """For a Python `if`: steps without replayed rows are traced on their own."""
        return self.read_slots.shape[0] != 0

    def step(self, index: int | tf.Tensor) -> "Batch":
        """One of several that are stacked along a first axis."""
        return map_tensors(lambda field: tf.gather(field, index), self)

    def without_replay(self) -> "Batch":
        """This batch, which has no replayed rows, with a shape that says so."""
        return self._replace(read_slots=tf.zeros([0], tf.int32), may_lack_replay=None)
