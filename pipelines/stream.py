"""A task's training batches as a tf.data pipeline: rows, replay, reading, augmentation, noise."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .augment import POLICIES
from .errors import InputError
from .memory import ReplayMemory, SlotHistory
from .randomness import Noise, StepDraws, distinct_integers, generator
from .reading import as_written, in_background, read_in_order, read_rows
from .sources import Source


class Batch(NamedTuple):
    """One step's input. Stream rows come first, then replayed ones."""

    images: tf.Tensor  # pixels in 0..255
    labels: tf.Tensor
    replayed: tf.Tensor
    noise: dict[str, tf.Tensor]


class Call(NamedTuple):
    """Consecutive steps of one epoch whose batches have one shape."""

    epoch: int
    first_step: int
    steps: int
    stream_rows: int
    replay_rows: int


@dataclass(frozen=True)
class TaskStream:
    """Any step's batch follows from these fields alone, so a stream can start anywhere."""

    source: Source
    task: int
    seed: int
    batch_size: int
    epochs: int = 1
    augmentation: str = "none"
    drop_short_batch: bool = False
    memory: ReplayMemory | None = None
    replay_batch_size: int = 0
    noise: Mapping[str, Noise] = field(default_factory=dict)
    # If given, each image goes through this once, and batches hold the results as their images.
    encode: Callable[[tf.Tensor], np.ndarray] | None = None

    def __post_init__(self) -> None:
        if self.epochs and not self.steps:
            raise InputError(
                f"Task {self.task + 1} has {len(self.source)} images, too few for one full batch "
                f"of {self.batch_size}. Lower batch_size, or turn drop_short_batch off."
            )

    @property
    def classes(self) -> np.ndarray:
        return np.unique(self.source.labels)

    @property
    def images_per_epoch(self) -> int:
        short = len(self.source) % self.batch_size
        return len(self.source) - (short if self.drop_short_batch else 0)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.images_per_epoch // self.batch_size)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def calls(self, start: int = 0, most_steps: int = 1) -> Iterator[Call]:
        """The steps from `start` on, in runs of at most `most_steps`."""
        for epoch in range(self.epochs):
            steps = np.arange(self.steps_per_epoch) + epoch * self.steps_per_epoch
            steps = steps[steps >= start]
            left = self.images_per_epoch - steps % self.steps_per_epoch * self.batch_size
            filled = self._history.filled[self._moments(steps)]
            shapes = zip(
                np.minimum(left, self.batch_size).tolist(),
                np.minimum(filled, self.replay_batch_size).tolist(),
                strict=True,
            )
            for shape, run in itertools.groupby(shapes):
                end = start + len(list(run))
                for first in range(start, end, most_steps):
                    yield Call(epoch, first, min(most_steps, end - first), *shape)
                start = end

    def stacked_batches(self, start: int = 0, most_steps: int = 1) -> tf.data.Dataset:
        """For each of `calls(start, most_steps)`, its batches stacked along a first axis."""
        number, vector = tf.TensorSpec([], tf.int32), tf.TensorSpec([None], tf.int32)
        plan = tf.data.Dataset.from_generator(
            lambda: self._plan(start, most_steps),
            output_signature=(number, tf.TensorSpec([None, None], tf.int64), vector, number),
        )
        read = (
            self._image_reader()
            if self.encode is None or not self.steps
            else self._code_reader(self.encode)
        )
        return in_background(plan, as_written(lambda *call: self._assemble(read, *call)))

    def batches(self) -> tf.data.Dataset:
        """One batch a step, as `model.fit` takes them."""
        single = self.stacked_batches().unbatch()
        return single.apply(tf.data.experimental.assert_cardinality(self.steps))

    def one_pass(self, purpose: str, augmented: bool) -> tf.data.Dataset:
        """(images, labels) of the whole task, in order and without replay."""
        policy = POLICIES[self.augmentation if augmented else "none"]
        return read_in_order(self.source, policy, self.seed, purpose, self.task)

    def update_memory(self) -> None:
        """End the task: the memory copies the images that its slots now stand for."""
        if self.memory is not None:
            self.memory.take_in(self._history, self._pool, self.task)

    @cached_property
    def _pool(self) -> Source:
        """What row numbers refer to: the memory as the task found it, then the task's images."""
        stored = [self.memory.source()] if self.memory else []
        return Source.join([*stored, self.source])

    def _order(self, epoch: int) -> np.ndarray:
        shuffled = generator(self.seed, "order", self.task, epoch).permutation(len(self.source))
        return shuffled[: self.images_per_epoch] + len(self._pool) - len(self.source)

    @cached_property
    def _history(self) -> SlotHistory:
        """Each image is offered to the memory once, as it passes in the last epoch."""
        if self.memory is None:
            return SlotHistory.of(0, np.zeros(0, int), np.zeros(0, int))
        rows = self._order(self.epochs - 1)
        random = generator(self.seed, "reservoir", self.task)
        slots = self.memory.write_slots(self._pool.labels[rows], random)
        return SlotHistory.of(len(self.memory), rows, slots)

    def _moments(self, steps: np.ndarray) -> np.ndarray:
        """How many images the memory has been offered before each step."""
        into_last_epoch = steps - (self.epochs - 1) * self.steps_per_epoch
        return np.clip(into_last_epoch * self.batch_size, 0, self._history.offers)

    def _plan(self, start: int, most_steps: int) -> Iterator[tuple]:
        for epoch, calls in itertools.groupby(self.calls(start, most_steps), lambda c: c.epoch):
            order = self._order(epoch)
            for _, first, steps, stream_rows, replay_rows in calls:
                offset = first % self.steps_per_epoch * self.batch_size
                rows = order[offset : offset + steps * stream_rows].reshape(steps, stream_rows)
                yield first, rows, self._moments(first + np.arange(steps)), replay_rows

    def _image_reader(self) -> Callable:
        return lambda rows, draws: read_rows(self._pool, rows, POLICIES[self.augmentation], draws)

    def _code_reader(self, encode: Callable[[tf.Tensor], np.ndarray]) -> Callable:
        codes = np.concatenate([encode(images) for images, _ in read_in_order(self._pool)])
        return lambda rows, _: tf.ensure_shape(
            tf.numpy_function(codes.__getitem__, [rows], tf.float32), [None, codes.shape[1]]
        )

    def _assemble(
        self,
        read: Callable,
        first_step: tf.Tensor,
        rows: tf.Tensor,
        moments: tf.Tensor,
        replay_rows: tf.Tensor,
    ) -> Batch:
        steps, stream_rows = tf.unstack(tf.shape(rows))
        random = StepDraws(self.seed, self.task, first_step, steps)
        policy = POLICIES[self.augmentation]
        # Stream and replay draw apart, so that methods with and without replay see one stream.
        draws = random.draw("augment", Noise((self.batch_size, policy.draws)))[:, :stream_rows]
        if self.memory is not None:
            choices = random.draw("replay", Noise((self.replay_batch_size,)))[:, :replay_rows]
            slots = distinct_integers(choices, tf.gather(self._history.filled, moments))
            rows = tf.concat([rows, self._history.rows_at(slots, moments[:, None])], axis=1)
            more = random.draw("augment replay", Noise((self.replay_batch_size, policy.draws)))
            draws = tf.concat([draws, more[:, :replay_rows]], axis=1)
        count = stream_rows + replay_rows
        draws = tf.reshape(draws, [steps * count, policy.draws])
        images = read(tf.reshape(rows, [-1]), draws)
        return Batch(
            images=tf.reshape(images, [steps, count, *images.shape[1:]]),
            labels=tf.gather(self._pool.labels, rows),
            replayed=tf.broadcast_to(tf.range(count) >= stream_rows, [steps, count]),
            noise={name: random.draw(name, noise) for name, noise in self.noise.items()},
        )
