"""A task's training batches as a tf.data pipeline: rows, replay, reading, augmentation, noise."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kcl.backend.graph import as_written
from kcl.backend.python_readers import owning_its_readers, read_in_python
from kcl.backend.workers import WHOLE, Shard
from kcl.errors import InputError
from kcl.pipelines.images.augment import POLICIES, Policy
from kcl.pipelines.randomness import Noise, generator
from kcl.pipelines.sources import Source, in_runs
from kcl.pipelines.step_draws import StepDraws, distinct_integers
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.memory import NOT_STORED, ReplayMemory, SlotHistory
from kcl.pipelines.streams.memory_plan import NO_MEMORY, MemoryPlan
from kcl.pipelines.streams.reading import in_background, read_in_order, read_rows


class Call(NamedTuple):
    """Consecutive steps of one epoch whose batches have one shape."""

    epoch: int
    first_step: int
    steps: int
    stream_rows: int
    replay_rows: int
    usual: bool  # not a short last batch, nor one from a memory that is still filling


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
    plan: MemoryPlan = NO_MEMORY
    noise: Mapping[str, Noise] = field(default_factory=dict)
    # If given, each image goes through this once, and batches hold features in place of images.
    encode: Callable[[Source], np.ndarray] | None = None
    with_originals: bool = False
    offers: bool = True  # its images to the memory
    new_rates: Mapping[str, np.ndarray] = field(default_factory=dict)  # by step; see `Batch`
    pauses: range = range(0)  # a call ends before each of these steps
    images_per_class: int = 1  # come one after another
    outside: Source | None = None  # images from beyond the benchmark, if the options name any
    shard: Shard = WHOLE  # with several workers, a call's images are only this one's `places`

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
    def stored(self) -> ReplayMemory:
        """The memory, for a method that has one."""
        if self.memory is None:
            raise TypeError("This method's options plan no memory. Derive them from ReplayOptions.")
        return self.memory

    @property
    def images_per_epoch(self) -> int:
        short = self._images % self.batch_size
        return self._images - (short if self.drop_short_batch else 0)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.images_per_epoch // self.batch_size)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def calls(self, start: int = 0, most_steps: int = 1) -> Iterator[Call]:
        """The steps from `start` on, in runs of at most `most_steps`."""
        usual_shapes = {(self.batch_size, self.plan.rows_per_step)}
        first, second = self._replay_rows(np.arange(2))
        if first == second:  # the memory is not growing, for now
            usual_shapes.add((self.batch_size, first))
        for epoch in range(self.epochs):
            steps = np.arange(self.steps_per_epoch) + epoch * self.steps_per_epoch
            steps = steps[steps >= start]
            left = self.images_per_epoch - steps % self.steps_per_epoch * self.batch_size
            shapes = zip(
                np.minimum(left, self.batch_size).tolist(),
                self._replay_rows(steps).tolist(),
                strict=True,
            )
            for shape, run in itertools.groupby(shapes):
                end = start + len(list(run))
                usual = shape in usual_shapes
                within = slice(*(bisect.bisect(self.pauses, step) for step in (start, end - 1)))
                for stop in (*self.pauses[within], end):
                    for first in range(start, stop, most_steps):
                        yield Call(epoch, first, min(most_steps, stop - first), *shape, usual)
                    start = stop

    def stacked_batches(self, start: int = 0, most_steps: int = 1) -> tf.data.Dataset:
        """For each of `calls(start, most_steps)`, its batches stacked along a first axis."""
        features = self.encode(self._pool) if self.encode and start < self.steps else None
        return self._pipeline(features, start, most_steps)

    @owning_its_readers
    def _pipeline(
        self, features: np.ndarray | None, start: int, most_steps: int
    ) -> tf.data.Dataset:
        calls = np.fromiter(self.calls(start, most_steps), np.dtype((np.int32, len(Call._fields))))
        by_image = functools.lru_cache(1)(
            lambda epoch: (self._order(epoch), self._lasting_slots(epoch))
        )

        def look_up(call: np.ndarray) -> tuple:
            epoch, first, steps, stream_rows, *_ = call.tolist()
            offset = first % self.steps_per_epoch * self.batch_size
            places = offset + np.arange(steps * stream_rows).reshape(steps, stream_rows)
            rows, slots = (values[places].astype(np.int64) for values in by_image(epoch))
            return rows, slots, self._moments(first + np.arange(steps)).astype(np.int32)

        @as_written
        def scheduled(values: tf.Tensor) -> tuple:
            call = Call(*tf.unstack(values))
            rows, slots, moments = read_in_python(look_up, [values], [tf.int64, tf.int64, tf.int32])
            rows.set_shape([None, None])
            slots.set_shape([None, None])
            moments.set_shape([None])
            return call.first_step, rows, slots, moments, call.replay_rows

        schedule = tf.data.Dataset.from_tensor_slices(calls).map(scheduled)
        return in_background(schedule, as_written(lambda *call: self._assemble(features, *call)))

    def batches(self) -> tf.data.Dataset:
        """One batch a step, as `model.fit` takes them."""
        # Not unbatch, which in TensorFlow 2.20 crashes on a field that is None.
        single = self.stacked_batches().map(as_written(lambda batches: batches.step(0)))
        if self.plan.rows and not self._replay_rows(np.arange(1)).all():
            single = single.map(as_written(lambda batch: batch._replace(may_lack_replay=True)))
        return single.apply(tf.data.experimental.assert_cardinality(self.steps))

    def one_pass(self, purpose: str, augmented: bool, shard: Shard = WHOLE) -> tf.data.Dataset:
        """(images, labels) of the whole task, in order and without replay."""
        policy = POLICIES[self.augmentation if augmented else "none"]
        return read_in_order(self.source, policy, self.seed, purpose, self.task, shard)

    def update_memory(self) -> None:
        """After the last step, the memory copies the images that its slots now stand for."""
        if self.memory is not None:
            self.memory.take_in(self._history, self._pool, self.task)

    def at_hand(self, steps: int | None = None) -> Source:
        """The images that a method has after so many steps, or after all but before `end_task`."""
        passed = self.source
        if steps is not None and steps < self.steps_per_epoch:
            rows = self._order(0)[: steps * self.batch_size] - len(self._pool) + len(self.source)
            passed = self.source.take(rows[rows >= 0])
        if self.memory is None:
            return passed
        if self.memory.policy == "chosen":
            return self.memory.source() + passed
        if steps is None:
            return self.memory.source()
        moment = np.clip(self._offered_before(steps), 0, self._history.offers)
        slots = np.arange(self._history.filled[moment])
        return self._pool.take(self._history.rows_at(slots, moment).numpy())

    @cached_property
    def _pool(self) -> Source:
        """What row numbers refer to: the memory as the task found it, then the task's images."""
        stored = [self.memory.source()] if self.memory else []
        return Source.join([*stored, self.source])

    @cached_property
    def _images(self) -> int:
        """How many rows, at the end of the pool, an epoch is drawn from."""
        return len(self._pool if self.plan.mixed_in else self.source)

    def _order(self, epoch: int) -> np.ndarray:
        random = generator(self.seed, "order", self.task, epoch)
        rows = random.permutation(self._images) + len(self._pool) - self._images
        if self.images_per_class > 1:
            rows = rows[in_runs(self._pool.labels[rows], self.images_per_class, random)]
        return rows[: self.images_per_epoch]

    @property
    def offering_epoch(self) -> int:
        """The first in which images are offered to the memory as they pass."""
        early = self.plan.offered_early or self.plan.offered_every_epoch
        return 0 if early else max(self.epochs - 1, 0)

    @property
    def _offering_epochs(self) -> range:
        count = max(self.epochs, 1) if self.plan.offered_every_epoch else 1
        return range(self.offering_epoch, self.offering_epoch + count)

    @cached_property
    def _writes(self) -> tuple[np.ndarray, np.ndarray]:
        """The offered rows in order, and their slots."""
        if self.memory is None or not self.offers:
            return np.zeros(0, int), np.zeros(0, int)
        rows = np.concatenate([self._order(epoch) for epoch in self._offering_epochs])
        random = generator(self.seed, "reservoir", self.task)
        return rows, self.memory.write_slots(self._pool.labels[rows], random)

    @cached_property
    def _history(self) -> SlotHistory:
        return SlotHistory.of(len(self._pool) - len(self.source), *self._writes)

    def _lasting_slots(self, epoch: int) -> np.ndarray:
        """Each image's slot, unless a later image of its own batch takes that slot over."""
        lasting = np.full(self.images_per_epoch, NOT_STORED)
        if epoch in self._offering_epochs:
            first = self._offered_before(epoch * self.steps_per_epoch)
            slots = self._writes[1][first : first + self.images_per_epoch]
            written = np.flatnonzero(slots != NOT_STORED)[::-1]
            pairs = written // self.batch_size << 32 | slots[written]
            last = written[np.unique(pairs, return_index=True)[1]]
            lasting[last] = slots[last]
        return lasting

    def _moments(self, steps: np.ndarray) -> np.ndarray:
        """How many of the task's images the memory shows as offered before each step."""
        shown = 0 if self.plan.finished_tasks_only else self._history.offers
        return np.clip(self._offered_before(steps), 0, shown)

    def _offered_before(self, steps: np.ndarray | int) -> np.ndarray | int:
        epochs, within = divmod(steps, max(self.steps_per_epoch, 1))
        return (epochs - self.offering_epoch) * self.images_per_epoch + within * self.batch_size

    def _replay_rows(self, steps: np.ndarray) -> np.ndarray:
        filled = self._history.filled[self._moments(steps)]
        return self.plan.draws * np.minimum(filled, self.plan.rows)

    def _draw_slots(self, random: StepDraws, moments: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Each replay batch is drawn without replacement, and apart from the others."""
        plan = self.plan
        filled = tf.gather(self._history.filled, moments)
        choices = random.draw("replay", Noise((plan.draws, plan.rows_per_step // plan.draws)))
        each = tf.unstack(choices[:, :, : rows // plan.draws], plan.draws, axis=1)
        return tf.concat([distinct_integers(uniforms, filled) for uniforms in each], axis=1)

    def _assemble(
        self,
        features: np.ndarray | None,
        first_step: tf.Tensor,
        rows: tf.Tensor,
        write_slots: tf.Tensor,
        moments: tf.Tensor,
        replay_rows: tf.Tensor,
    ) -> Batch:
        steps, stream_rows = tf.unstack(tf.shape(rows))
        random = StepDraws(self.seed, self.task, first_step, steps)
        policy = POLICIES[self.augmentation]
        count = stream_rows + replay_rows
        read_slots = tf.zeros([steps, 0], tf.int32)
        if self.plan.rows:
            read_slots = self._draw_slots(random, moments, replay_rows)
            rows = tf.concat([rows, self._history.rows_at(read_slots, moments[:, None])], axis=1)
        draws = None
        if policy.draws:
            # Stream and replay draw apart, so that methods with and without replay see one stream.
            new = random.draw("augment", Noise((self.batch_size, policy.draws)))
            more = random.draw("augment replay", Noise((self.plan.rows_per_step, policy.draws)))
            both = tf.concat([new[:, :stream_rows], more[:, :replay_rows]], axis=1)
            draws = tf.reshape(both, [-1, policy.draws])

        def view(policy: Policy) -> tf.Tensor:
            flat = tf.reshape(rows, [-1])
            if self.shard.workers > 1:
                own = self.shard.places(tf.size(flat))
                own_draws = None if draws is None else tf.gather(draws, own)
                return read_rows(self._pool, tf.gather(flat, own), policy, own_draws)
            images = read_rows(self._pool, flat, policy, draws)
            return tf.reshape(images, [steps, count, *images.shape[1:]])

        batch = Batch(
            images=None,
            labels=tf.gather(self._pool.labels, rows),
            noise={name: random.draw(name, noise) for name, noise in self.noise.items()},
            write_slots=tf.cast(write_slots, tf.int32),
            read_slots=read_slots,
            new_rates={n: tf.slice(r, [first_step], [steps]) for n, r in self.new_rates.items()},
        )
        if features is not None:
            taken = tf.numpy_function(features.__getitem__, [rows], tf.float32)
            return batch._replace(features=tf.ensure_shape(taken, [None, None, features.shape[1]]))
        originals = view(POLICIES["none"]) if self.with_originals else None
        return batch._replace(images=view(policy), originals=originals)
