"""What defines LwF, LwF-MC, iCaRL, EEIL and UCIR."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax, softmax

from kcl import InputError
from kcl.classifiers.statistics import unit_length
from kcl.engine.phases import phase_streams
from kcl.methods.replay.ucir import margin_ranking
from kcl.methods.shared.exemplars import herd
from kcl.store.checkpoints import Progress
from tests.helpers import build_run, first_batch, teach, tiny_flags


def logits_around_a_step(run, stream):
    """The next task's first batch, and its logits before and after a step on it."""
    batch = first_batch(run, stream)
    before = run.method.logits(batch.images).numpy()
    run.method.train_step(batch)
    return batch, before, run.method.logits(batch.images).numpy()


@pytest.mark.parametrize(("classes", "first"), [("seen", 0), ("new", 2)])
def test_lwf_distils_the_old_classes_logits(classes, first, after_tasks):
    run, stream = after_tasks("lwf", 1, f"--cross_entropy_classes={classes}", "--weight_decay=0.1")
    old_rows = run.method.head.kernel.numpy()[:2]
    batch, then, now = logits_around_a_step(run, stream)
    terms = run.method.loss_terms(batch)
    distilled = -(softmax(then[:, :2] / 2, 1) * log_softmax(now[:, :2] / 2, 1)).sum(1).mean()
    assert float(terms["distillation"]) == pytest.approx(distilled, rel=1e-5)
    own = log_softmax(now[:, first:4], 1)[np.arange(10), batch.labels - first]
    assert float(terms["cross_entropy"]) == pytest.approx(-own.mean(), rel=1e-5)
    assert np.array_equal(run.method.head.kernel.numpy()[:2], old_rows) == (classes == "new")


def test_lwf_mc_takes_old_targets_from_the_teacher_and_new_ones_from_labels(after_tasks):
    run, stream = after_tasks("lwf_mc", 1)
    batch, then, now = logits_around_a_step(run, stream)
    targets = np.hstack([expit(then[:, :2]), np.eye(4)[batch.labels][:, 2:]])
    likely = targets * np.log(expit(now[:, :4])) + (1 - targets) * np.log(expit(-now[:, :4]))
    loss = run.method.loss_terms(batch)["binary_cross_entropy"]
    assert float(loss) == pytest.approx(-likely.mean(), rel=1e-5)


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_herding_matches_a_brute_force_choice(seed, count):
    features, chosen = np.random.default_rng(seed).standard_normal((9, 4)), []

    def error(row):
        return np.linalg.norm(features.mean(0) - features[[*chosen, row]].mean(0))

    for _ in range(min(count, 9)):
        chosen.append(min({*range(9)} - {*chosen}, key=error))
    assert herd(features, count).tolist() == chosen


def test_icarl_trains_on_its_exemplars_and_keeps_the_first_of_each_class(after_tasks):
    run, stream = after_tasks("icarl", 1, "--buffer_size=13")
    method, memory, source = run.method, run.memory, run.benchmark.tasks[0].train
    zeros = source.read(np.flatnonzero(source.labels == 0))
    herded = zeros[herd(unit_length(method.embed_now(zeros)), 6)]
    np.testing.assert_array_equal(memory.images[memory.labels == 0], herded)
    labels = np.concatenate([batch.labels for batch in stream.batches()])
    assert np.bincount(labels).tolist() == [6, 6, 23, 23]
    teach(run.runner, stream)
    assert np.bincount(memory.labels).tolist() == [3] * 4
    np.testing.assert_array_equal(memory.images[memory.labels == 0], herded[:3])


def test_a_memory_too_small_for_one_exemplar_a_class_is_refused(tiny, tmp_path):
    with pytest.raises(InputError, match="Each of 8 classes needs an exemplar"):
        build_run(tiny_flags(tiny, tmp_path, "icarl", "--buffer_size=7"))


def test_ucir_ranks_old_images_against_their_nearest_new_classes():
    cosines = np.array([[0.6, 0.9, 0.4, 0.3, -0.5], [0.9, 0.9, 0.1, 0.9, 0.9]], np.float32)
    old, labels = np.array([1, 1, 0, 0, 0], np.float32), np.array([0, 2])
    assert float(margin_ranking(cosines, labels, old, 1 - old, 0.5, 2)) == pytest.approx(
        (0.3 + 0.2) / 2
    )
    assert float(margin_ranking(cosines, labels, old, 1 - old, 0.5, 5)) == pytest.approx(
        (0.3 + 0.2) / 3
    )
    assert margin_ranking(cosines[1:], labels[1:], old, 1 - old, 0.5, 2) == 0


def test_ucir_starts_new_rows_at_class_means_and_freezes_old_ones(after_tasks):
    run, stream = after_tasks("ucir", 2, "--weight_decay=0.1")
    method, source = run.method, stream.source
    old_rows, batch = method.head.kernel.numpy()[:4], first_batch(run, stream)
    mean = unit_length(method.embed_now(source.read(np.flatnonzero(source.labels == 4)))).mean(0)
    length = np.linalg.norm(old_rows, axis=1).mean()
    np.testing.assert_allclose(method.head.kernel[4], length * unit_length(mean), atol=1e-5)
    then = unit_length(method.embed_now(batch.images))
    method.train_step(batch)
    np.testing.assert_array_equal(method.head.kernel.numpy()[:4], old_rows)
    turned = 1 - (then * unit_length(method.embed_now(batch.images))).sum(1).mean()
    less_forget = method.loss_terms(batch)["less_forget"]
    assert float(less_forget) == pytest.approx(5 * np.sqrt(4 / 2) * turned, rel=0.02)


def test_eeil_distils_each_task_under_a_softmax_of_its_own(after_tasks):
    run, stream = after_tasks("eeil", 2)
    method = run.method
    batch, first, now = logits_around_a_step(run, stream)

    def distilled(then, now, tasks):
        parts = (softmax(then[:, own] / 2, 1) * log_softmax(now[:, own] / 2, 1) for own in tasks)
        return pytest.approx(-sum(part.sum(1).mean() for part in parts), rel=1e-5)

    terms = method.loss_terms(batch)
    assert float(terms["distillation"]) == distilled(first, now, ([0, 1], [2, 3]))
    own = log_softmax(now[:, :6], 1)[np.arange(10), batch.labels]
    assert float(terms["cross_entropy"]) == pytest.approx(-own.mean(), rel=1e-5)

    method.keep_unbalanced_network()
    method.train_step(batch)
    terms, last = method.balancing_terms(batch), method.logits(batch.images).numpy()
    assert float(terms["distillation"]) == distilled(first, last, ([0, 1], [2, 3]))
    assert float(terms["new_task_distillation"]) == distilled(now, last, ([4, 5],))


def test_eeil_balances_on_equally_many_images_of_each_class_at_a_lower_rate(after_tasks):
    run, stream = after_tasks("eeil", 1, "--buffer_size=13")
    counts, rates = [], []
    for phase in phase_streams(run.method, stream, Progress()):
        counts.append(np.bincount(np.concatenate([b.labels for b in phase.batches()])).tolist())
        rates.append(float(run.method.optimizer.learning_rate))
    assert counts == [[6, 6, 23, 23], [6, 6, 6, 6]]
    assert rates == pytest.approx([0.1, 0.01])
