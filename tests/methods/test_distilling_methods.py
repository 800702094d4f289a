"""What defines LwF, LwF-MC, iCaRL and UCIR."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax, softmax

from kcl import InputError
from kcl.classifiers.class_means import herd, unit_length
from kcl.engine.loop import train_task
from kcl.methods.ucir import margin_ranking
from tests.helpers import build_run, first_batch, tiny_flags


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
    train_task(run.runner, stream)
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
