import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kcl import InputError
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.streams.memory import NOT_STORED, ReplayMemory, SlotHistory
from kcl.pipelines.streams.task_stream import TaskStream
from tests.helpers import numbered_source, plan_of

FORMAT = ImageFormat(2, 2, 1)


def pass_through(memory, source, task, seed=0, epochs=1):
    TaskStream(
        source, task, seed, 7, epochs, memory=memory, plan=plan_of(memory, 1)
    ).update_memory()


def held(memory):
    return memory.images[:, 0, 0, 0].tolist()


def test_reservoir_keeps_every_image_with_equal_probability():
    """Over two tasks, by arrival in the stream, so that shuffling cannot hide a bias."""
    source, trials, kept = numbered_source([0] * 12), 500, np.zeros(12)
    for seed in range(trials):
        memory, random = ReplayMemory(3, "reservoir", FORMAT), np.random.default_rng(seed)
        for task, rows in enumerate([np.arange(5), np.arange(5, 12)]):
            slots = memory.write_slots(source.labels[rows], random)
            history = SlotHistory.of(len(memory), len(memory) + np.arange(len(rows)), slots)
            memory.take_in(history, type(source).join([memory.source(), source.take(rows)]), task)
        kept[held(memory)] += 1
    assert kept.sum() == 3 * trials
    assert stats.chisquare(kept).pvalue > 0.01


@given(st.integers(0, 4), st.lists(st.integers(-1, 5), max_size=20))
def test_history_equals_writing_one_image_at_a_time(stored, wishes):
    table, tables, slots = list(range(stored)), [list(range(stored))], []
    for row, wish in enumerate(wishes, start=100):
        slots.append(slot := min(wish, len(table)))
        if slot != NOT_STORED:
            table[slot : slot + 1] = [row]
        tables.append(list(table))
    history = SlotHistory.of(stored, 100 + np.arange(len(slots)), np.array(slots, int))
    for moment, expected in enumerate(tables):
        assert history.filled[moment] == len(expected)
        assert history.rows_at(np.arange(len(expected)), moment).numpy().tolist() == expected


def test_ring_keeps_the_latest_images_of_each_class_of_each_task():
    memory, expected = ReplayMemory(9, "ring", FORMAT), set()
    memory.share_among(4)
    source = numbered_source([0, 1] * 20)
    for task in range(2):
        own = source.take(np.arange(20 * task, 20 * task + 20))
        stream = TaskStream(own, task, 0, 7, memory=memory, plan=plan_of(memory, 1))
        arrived = [int(i) for b in stream.batches() for i in b.stream.images[:, 0, 0, 0]]
        for label in (0, 1):
            expected |= set([image for image in arrived if image % 2 == label][-2:])
        stream.update_memory()
    assert sorted(held(memory)) == sorted(expected)
    assert memory.labels.tolist() == [image % 2 for image in held(memory)]
    assert memory.tasks.tolist() == [image // 20 for image in held(memory)]


def test_ring_makes_room_for_classes_that_were_not_foreseen():
    memory = ReplayMemory(6, "ring", FORMAT)
    for task in range(3):
        memory.share_among(task + 1)
        pass_through(memory, numbered_source([task] * 10), task)
    assert np.bincount(memory.labels).tolist() == [2, 2, 2]


def test_ring_without_a_slot_for_each_class_is_refused():
    with pytest.raises(InputError, match="10 here"):
        ReplayMemory(9, "ring", FORMAT).share_among(10)


def test_several_epochs_store_no_image_twice():
    memory = ReplayMemory(100, "reservoir", FORMAT)
    pass_through(memory, numbered_source([0] * 30), 0, epochs=3)
    assert sorted(held(memory)) == list(range(30))
