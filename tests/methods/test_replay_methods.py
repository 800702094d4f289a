"""What defines FDR, DER++, ER-ACE and SCR."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import logsumexp, softmax

from kcl.nn.losses import MASKED
from tests.helpers import first_batch, flat_weights, stored_method
from tests.learner.conftest import named, new_learner


def test_fdr_shares_its_memory_among_tasks_and_never_refreshes_the_logits(after_tasks):
    run, stream = after_tasks("fdr", 1, "--buffer_size=12")
    method, memory = run.method, run.memory
    first = memory.values["logits"].copy()
    np.testing.assert_allclose(first, method.logits(memory.images), atol=1e-5)

    batch, weights = first_batch(run, stream), method.get_weights()
    method.descend(method.gradients(lambda: method.loss_terms(batch))[1])
    moved = softmax(method.logits(batch.replay.images), 1) - softmax(first[batch.read_slots], 1)
    after_one_update = flat_weights(method)
    method.set_weights(weights)
    distance = method.train_step(batch)["loss/function_distance"]
    assert float(distance) == pytest.approx(np.linalg.norm(moved, axis=1).mean(), rel=1e-3)
    assert (flat_weights(method) != after_one_update).any()

    method.end_task(stream)
    assert memory.tasks.tolist() == [0] * 6 + [1] * 6
    np.testing.assert_array_equal(memory.values["logits"][:6], first[:6])


def test_derpp_stores_each_images_own_logits_and_replays_two_batches(after_tasks):
    # The network stands still, so that its logits at any step can be worked out afterwards.
    run, stream = after_tasks("derpp", 2, "--buffer_size=12", "--learning_rate=1e-12")
    method, memory = run.method, run.memory
    np.testing.assert_allclose(memory.values["logits"], method.logits(memory.images), atol=1e-5)
    batch = first_batch(run, stream)
    first, second = np.split(batch.read_slots.numpy(), 2)
    assert len({*first}) == len({*second}) == 10
    assert first.tolist() != second.tolist()
    method.head.bias.assign_add(np.full(8, 2.0))
    assert float(method.train_step(batch)["loss/logits"]) == pytest.approx(0.2 * 2**2, rel=1e-4)


def test_stored_logits_follow_their_images_as_a_learner_forgets_and_grows():
    learner = new_learner("derpp", buffer_size=12, min_steps=1, learning_rate=1e-12)
    learner.learn(named(range(3), 5))
    learner.forget("one")
    learner.learn(named([3], 5), buffer_size=9)
    method, memory = stored_method(learner)
    assert memory.labels.tolist().count(3) == 3
    assert ((memory.values["logits"][:, 3] == MASKED) == (memory.labels < 3)).all()
    expected = method.logits(memory.images)[:, 1:3]
    np.testing.assert_allclose(memory.values["logits"][:, 1:3], expected, atol=1e-5)


def test_er_aces_new_images_leave_the_rows_of_absent_known_classes_alone(after_tasks):
    run, stream = after_tasks("er_ace", 1)
    method, batch = run.method, first_batch(run, stream)
    for name, touched in (("cross_entropy", range(2, 8)), ("replay_cross_entropy", range(8))):
        with tf.GradientTape() as tape:
            term = method.loss_terms(batch)[name]
        assert np.flatnonzero(tape.gradient(term, method.head.bias.value)).tolist() == [*touched]


def test_scr_contrasts_two_views_and_predicts_by_the_nearest_stored_mean(after_tasks):
    run, stream = after_tasks("scr", 1)
    method, memory = run.method, run.memory
    batch = first_batch(run, replace(stream, augmentation="flip"))
    flipped = (batch.images != batch.originals).numpy().any(axis=(1, 2, 3))
    assert 0 < flipped.sum() < 20
    np.testing.assert_array_equal(batch.images[flipped], batch.originals[flipped][:, :, ::-1])

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    views = unit(method.projector(method.backbone(np.vstack([batch.originals, batch.images]))))
    similarity, labels = (views @ tf.transpose(views)).numpy() / 0.1, np.tile(batch.labels, 2)
    losses = []
    for row, others in enumerate(~np.eye(40, dtype=bool)):
        partners = others & (labels == labels[row])
        losses.append(logsumexp(similarity[row, others]) - similarity[row, partners].mean())
    assert float(method.loss_terms(batch)["supervised"]) == pytest.approx(np.mean(losses), rel=1e-4)

    stored, queries = (unit(method.embed_now(x)) for x in (memory.images, batch.images))
    means = unit(np.array([stored[memory.labels == label].mean(0) for label in (0, 1)]))
    nearest = np.linalg.norm(queries[:, None] - means, axis=-1).argmin(1)
    assert len({*nearest}) == 2
    # Classes 2 and 3 have begun, but have no stored image yet.
    assert method(batch.images).numpy().argmax(1).tolist() == nearest.tolist()
