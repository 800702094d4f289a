"""One training step's input."""

from typing import NamedTuple

import tensorflow as tf


class Part(NamedTuple):
    images: tf.Tensor
    labels: tf.Tensor


class Batch(NamedTuple):
    """Stream rows come first, then replayed ones."""

    images: tf.Tensor  # augmented, with pixels in 0..255
    labels: tf.Tensor
    noise: dict[str, tf.Tensor]
    originals: tf.Tensor = None  # the images before augmentation, if the method asked for them
    write_slots: tf.Tensor = None  # where the memory puts each stream row, or NOT_STORED
    read_slots: tf.Tensor = None  # where each replayed row came from

    @property
    def stream_rows(self) -> tf.Tensor:
        return tf.size(self.write_slots)

    @property
    def stream(self) -> Part:
        return Part(self.images[: self.stream_rows], self.labels[: self.stream_rows])

    @property
    def replay(self) -> Part:
        return Part(self.images[self.stream_rows :], self.labels[self.stream_rows :])

    @property
    def has_replay(self) -> bool:
        """For a Python `if`: steps without replayed rows are traced on their own."""
        return self.read_slots.shape[0] != 0
