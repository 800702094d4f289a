import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from kcl import InputError
from kcl.options.methods import AUGMENTATIONS
from kcl.pipelines.images.augment import POLICIES
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.randomness import Noise
from kcl.pipelines.sources import Source
from kcl.pipelines.step_draws import StepDraws, distinct_integers
from kcl.pipelines.streams.memory import NOT_STORED, ReplayMemory
from kcl.pipelines.streams.memory_plan import NO_MEMORY
from kcl.pipelines.streams.task_stream import TaskStream
from tests.helpers import numbered_source, plan_of


def steps_of(stream, start=0, most_steps=1):
    calls = stream.stacked_batches(start, most_steps)
    steps = [batches.step(i) for batches in calls for i in range(len(batches.labels))]
    return tf.nest.map_structure(lambda field: field if field is None else field.numpy(), steps)


def ids(batch, replayed):
    return (batch.replay if replayed else batch.stream).images[:, 0, 0, 0].tolist()


def with_replay(source, capacity=8, rows=4, **more):
    memory = ReplayMemory(capacity, "reservoir", source.format)
    return TaskStream(source, 0, 3, 5, memory=memory, plan=plan_of(memory, rows), **more)


def one_photo(copies, channels=3):
    image = np.random.default_rng(0).integers(0, 256, (1, 12, 12, channels), np.uint8)
    labels = np.zeros(copies, np.int32)
    return Source.from_array(image.repeat(copies, 0), labels, ImageFormat(12, 12, channels))


def test_each_epoch_shows_every_image_once_in_an_order_of_its_own():
    batches = steps_of(TaskStream(numbered_source(range(23)), 0, 0, 5, epochs=2))
    assert [len(batch.labels) for batch in batches] == [5, 5, 5, 5, 3] * 2
    first, second = np.concatenate([batch.labels for batch in batches]).reshape(2, 23).tolist()
    assert sorted(first) == sorted(second) == list(range(23))
    assert first != second


def test_a_task_too_small_for_one_kept_batch_is_refused():
    with pytest.raises(InputError, match="too few"):
        TaskStream(numbered_source(range(3)), 0, 0, 5, drop_short_batch=True)


@pytest.mark.parametrize(("capacity", "rows"), [(8, 4), (5000, 12)])
def test_replay_is_distinct_images_that_came_before(capacity, rows):
    seen = []
    for batch in steps_of(with_replay(numbered_source(range(43)), capacity, rows), most_steps=3):
        replayed = ids(batch, True)
        assert len(set(replayed)) == len(replayed) == min(rows, len(seen))
        assert set(replayed) <= set(seen)
        assert batch.labels.tolist() == batch.images[:, 0, 0, 0].tolist()
        seen += ids(batch, False)


def test_a_later_task_replays_what_the_memory_kept():
    source = numbered_source(range(60))
    first = with_replay(source.take(np.arange(30)), capacity=4)
    first.update_memory()
    kept = first.memory.labels.tolist()
    second = replace(first, source=source.take(np.arange(30, 60)), task=1)
    assert sorted(ids(steps_of(second)[0], True)) == sorted(kept)


@pytest.mark.parametrize(("start", "most_steps"), [(0, 4), (3, 100), (11, 2)])
def test_a_step_is_the_same_wherever_the_stream_starts(start, most_steps):
    noise = {"a": Noise((3,)), "b": Noise((2, 5), "normal")}
    stream = with_replay(one_photo(43), epochs=2, augmentation="crop_flip", noise=noise)
    whole, part = steps_of(stream)[start:], steps_of(stream, start, most_steps)
    for left, right in zip(tf.nest.flatten(whole), tf.nest.flatten(part), strict=True):
        np.testing.assert_array_equal(left, right)


def test_methods_with_and_without_replay_see_one_stream():
    replay = with_replay(one_photo(20), augmentation="crop_flip")
    plain = replace(replay, memory=None, plan=NO_MEMORY)
    for left, right in zip(steps_of(replay), steps_of(plain), strict=True):
        np.testing.assert_array_equal(left.stream.images, right.images)


def test_replay_draws_are_uniform_over_sets():
    uniforms = StepDraws(0, 0, 0, 6000).draw("replay", Noise((2,)))
    drawn = np.sort(distinct_integers(uniforms, tf.fill([6000], 5)).numpy())
    pairs, counts = np.unique(drawn, axis=0, return_counts=True)
    assert pairs.tolist() == [[a, b] for a in range(5) for b in range(a + 1, 5)]
    assert stats.chisquare(counts).pvalue > 0.01


def test_normal_noise_is_standard_and_steps_share_none():
    values = StepDraws(0, 0, 0, 50).draw("x", Noise((41,), "normal")).numpy()
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    assert len(np.unique(values)) > 0.995 * values.size


def test_the_flag_offers_every_policy():
    assert tuple(POLICIES) == AUGMENTATIONS


@pytest.mark.parametrize(
    ("policy", "channels"), [*((name, 3) for name in AUGMENTATIONS[1:]), ("strong", 1)]
)
def test_each_image_has_a_draw_of_its_own_and_a_stream_repeats(policy, channels):
    stream = with_replay(one_photo(40, channels), 20, 20, augmentation=policy)
    batch, again = (steps_of(stream, start)[-1] for start in (6, 7))
    np.testing.assert_array_equal(batch.images, again.images)
    assert batch.images.shape == (25, 12, 12, channels)
    assert 0 <= batch.images.min() <= batch.images.max() <= 255.001
    variants = len(np.unique(batch.replay.images, axis=0))
    assert variants in {"flip": [2], "shift": range(6, 10)}.get(policy, range(16, 21))


def test_no_augmentation_covers_stream_and_replay():
    source = one_photo(20)
    assert all(
        (b.images == source.read(np.array([0]))).all() for b in steps_of(with_replay(source))
    )


def test_crop_and_flip_cuts_a_window_from_the_padded_image():
    image = one_photo(1).read(np.array([0]))
    result = POLICIES["crop_flip"].apply(tf.constant(image), tf.constant([[0.0, 0.999, 0.2]]))
    padded = np.pad(image[0], [(4, 4), (4, 4), (0, 0)])
    np.testing.assert_array_equal(result[0], padded[:12, 8:][:, ::-1])


def test_shift_moves_an_image_by_one_pixel_at_most_and_never_flips():
    image = one_photo(1).read(np.array([0]))
    padded = np.pad(image[0], [(1, 1), (1, 1), (0, 0)])
    for draws, (top, left) in (([0.0, 0.999], (0, 2)), ([0.5, 0.5], (1, 1))):
        result = POLICIES["shift"].apply(tf.constant(image), tf.constant([draws]))
        np.testing.assert_array_equal(result[0], padded[top : top + 12, left : left + 12])


def test_a_batchs_slots_say_where_its_images_go_and_came_from():
    stream, table = with_replay(numbered_source([0] * 43), capacity=4, epochs=2), {}
    for batch in steps_of(stream, most_steps=3):
        assert [table[slot] for slot in batch.read_slots] == ids(batch, True)
        writes = zip(batch.write_slots, ids(batch, False), strict=True)
        writes = [(slot, image) for slot, image in writes if slot != NOT_STORED]
        assert len(dict(writes)) == len(writes)
        table |= writes
    stream.update_memory()
    assert [table[slot] for slot in range(4)] == stream.memory.images[:, 0, 0, 0].tolist()


def test_batches_before_the_last_epoch_are_usual_though_the_memory_is_empty():
    calls = with_replay(numbered_source([0] * 12), rows=8, epochs=2).calls()
    kinds = [(call.stream_rows, call.replay_rows, call.usual) for call in calls]
    assert kinds == [
        *((5, 0, True), (5, 0, True), (2, 0, False)),
        *((5, 0, True), (5, 5, False), (2, 8, False)),
    ]


@pytest.mark.system
def test_a_program_ends_after_an_uncaught_error_beside_a_slow_read():
    code = """
import time, numpy as np
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.task_stream import TaskStream

def load(row):
    for _ in range(50):
        time.sleep(0.01)
    return np.zeros((2, 2, 1), np.uint8)

def main():
    source = Source.from_loader(load, np.zeros(99, np.int32), ImageFormat(2, 2, 1))
    batches = iter(TaskStream(source, 0, 0, 1).stacked_batches())
    next(batches), time.sleep(0.1)
    raise ValueError("the user's own")

main()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=300)
    assert done.returncode == 1
    assert b"the user's own" in done.stderr


def test_a_dropped_pipeline_frees_its_features_and_leaves_the_encoder_working():
    @tf.function(autograph=False)
    def backbone(x):
        return tf.numpy_function(lambda values: values + 1, [x], tf.float32)

    encoded = []

    def encode(source):
        features = backbone(np.zeros((len(source), 2), np.float32)).numpy()
        encoded.append(weakref.ref(features))
        return features

    for _ in range(2):
        steps = steps_of(TaskStream(one_photo(6), 0, 0, 3, encode=encode))
        assert [step.features.tolist() for step in steps] == [[[1, 1]] * 3] * 2
        for _ in range(3):  # each frees what holds the next
            gc.collect()
        assert encoded[-1]() is None


def test_a_memory_can_be_offered_every_epochs_images():
    source = numbered_source([0] * 7)
    stream = with_replay(source, capacity=30, rows=30, epochs=3)
    stream = replace(stream, plan=replace(stream.plan, offered_every_epoch=True))
    passed = []
    for batch in steps_of(stream):
        assert sorted(ids(batch, replayed=True)) == sorted(passed)
        passed += ids(batch, replayed=False)
    stream.update_memory()
    assert stream.stored.images[:, 0, 0, 0].tolist() == passed
    assert stream.stored.offered == 21
