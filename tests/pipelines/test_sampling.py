import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kcl.options.experiment import COMMON_FIELDS
from kcl.options.fields import as_text
from kcl.pipelines.benchmarks import sampling, tasks
from kcl.pipelines.sources import Data
from tests.helpers import numbered_source


def benchmark_of(sizes, images=20):
    source = numbered_source(np.repeat(np.arange(sum(sizes)), images))
    return tasks.split(Data(tuple(map(str, range(sum(sizes)))), source, source, ""), sizes)


def images_of(benchmark):
    return [t.train.read(np.arange(len(t.train)))[:, 0, 0, 0].tolist() for t in benchmark.tasks]


def counts_of(benchmark):
    return np.bincount(np.concatenate([task.train.labels for task in benchmark.tasks])).tolist()


@given(st.lists(st.integers(1, 3), min_size=2, max_size=4), st.floats(0, 0.9), st.integers(0, 9))
def test_blurring_trades_a_share_and_keeps_every_image_once(sizes, share, seed):
    plain = benchmark_of(sizes)
    blurred = sampling.blurred(plain, share, seed)
    assert sorted(np.concatenate(images_of(blurred))) == list(range(20 * sum(sizes)))
    assert images_of(blurred) == images_of(sampling.blurred(plain, share, seed))
    wanted = [round(share * (20 * size)) for size in sizes]
    for task, size, count in zip(blurred.tasks, sizes, wanted, strict=True):
        assert len(task.train) == 20 * size
        foreign = np.isin(task.train.labels, task.classes, invert=True).sum()
        assert foreign == min(count, sum(wanted) - count)
    assert blurred.kind == ("blurry" if sorted(wanted)[-2] else "class_il")


def test_a_long_tail_falls_to_the_ratio():
    assert counts_of(sampling.long_tailed(benchmark_of([2, 3], 48), 1 / 16, 0)) == [
        48,
        24,
        12,
        6,
        3,
    ]


def test_shots_spare_the_base_task():
    assert counts_of(sampling.few_shot(benchmark_of([2, 1, 2]), 5, 0)) == [20, 20, 5, 5, 5]


def test_a_class_order_takes_names_as_they_are():
    field, names = COMMON_FIELDS["class_order"], ("sea lion", "tench, Tinca", "7")
    assert field.parse('sea lion, "tench, Tinca",7') == field.parse(as_text(names)) == names
    source = numbered_source([0, 1, 2])
    ordered = tasks.select_classes(Data(names[::-1], source, source, ""), None, None, names)
    assert (ordered.class_names, ordered.train.labels.tolist()) == (names, [2, 1, 0])
