import numpy as np
import pytest
from PIL import Image

from kcl import InputError
from kcl.pipelines.benchmarks import tasks
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Data, Source
from tests.helpers import digits, numbered_source


def numbered_data(classes):
    source = numbered_source(list(range(classes)) * 2)
    return Data(tuple(f"c{i}" for i in range(classes)), source, source, "")


def digit_data():
    source = Source.from_array(*digits(range(2), 5), ImageFormat(8, 8, 1))
    return Data(("0", "1"), source, source, "")


@pytest.mark.parametrize(("count", "base", "sizes"), [(5, None, [2] * 5), (3, 4, [4, 2, 2, 2])])
def test_split_gives_each_task_its_own_classes(count, base, sizes):
    benchmark = tasks.split(numbered_data(10), tasks.equal_sizes(10, count, base))
    assert [len(task.classes) for task in benchmark.tasks] == sizes
    assert [label for task in benchmark.tasks for label in task.classes] == list(range(10))
    for task in benchmark.tasks:
        assert sorted(task.train.labels) == sorted([*task.classes] * 2)


def test_the_seeded_class_order_is_the_published_one():
    data = tasks.select_classes(numbered_data(100), 1993, 6)
    assert data.class_names == ("c68", "c56", "c78", "c8", "c23", "c84")
    originals = data.train.read(np.arange(12))[:, 0, 0, 0] % 100
    assert [data.class_names[label] for label in data.train.labels] == [f"c{i}" for i in originals]


def test_classes_that_do_not_divide_name_the_counts_that_work():
    with pytest.raises(InputError, match="1, 2, 5, 10"):
        tasks.equal_sizes(10, 3)


def test_each_task_permutes_training_and_test_images_alike():
    data, rows = digit_data(), np.arange(10)
    first, second = tasks.permuted(data, 2, seed=0).tasks
    original, moved = data.train.read(rows).reshape(10, -1), first.train.read(rows).reshape(10, -1)
    np.testing.assert_array_equal(np.sort(moved), np.sort(original))
    np.testing.assert_array_equal(first.train.read(rows), first.test.read(rows))
    assert (moved != original).any()
    assert (first.train.read(rows) != second.train.read(rows)).any()


@pytest.mark.parametrize("degrees", [0, 33, 90, 161])
def test_rotation_agrees_with_pillow(degrees):
    source = digit_data().train
    turned = source.move_pixels(tasks.rotation_origins(source.format, degrees)).read(np.array([0]))
    expected = Image.fromarray(source.read(np.array([0])).squeeze()).rotate(degrees)
    np.testing.assert_array_equal(turned.squeeze(), expected)


def test_a_validation_split_is_stratified_and_disjoint():
    train, held_out = numbered_source([0] * 50 + [1] * 10 + [2]).hold_out(0.2, seed=0)
    assert np.bincount(held_out.labels).tolist() == [10, 2]
    images = [part.read(np.arange(len(part)))[:, 0, 0, 0] for part in (train, held_out)]
    assert sorted(np.concatenate(images)) == list(range(61))
