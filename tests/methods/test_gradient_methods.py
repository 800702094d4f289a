"""What defines GEM, A-GEM, GSS, HAL and EWC."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from kcl.backend.gradients import value_and_gradient
from kcl.encoders.backbones import to_pixels
from kcl.methods.replay import agem, gem, gss
from kcl.nn.losses import cross_entropy
from kcl.pipelines.streams.batch import Part
from tests.helpers import first_batch, flat_weights

SEEDS = st.integers(0, 10**6)


def gradient_of(method, images, labels):
    return flat_gradient(method, lambda: method.classification_loss(Part(images, labels)))


def flat_gradient(method, loss):
    return np.concatenate(
        [np.ravel(g) for g in value_and_gradient(loss, method.trainable_variables)[1]]
    )


def descend_along(method, direction):
    variables = method.trainable_variables
    parts = np.split(direction, np.cumsum([np.prod(v.shape) for v in variables])[:-1])
    for variable, part in zip(variables, parts, strict=True):
        variable.assign_sub(method.options.learning_rate * part.reshape(variable.shape))


def step_direction(method, batch):
    before = flat_weights(method)
    method.train_step(batch)
    return (before - flat_weights(method)) / method.options.learning_rate


@given(SEEDS)
def test_agem_leaves_an_agreeing_gradient_and_makes_another_orthogonal(seed):
    gradient, reference = np.random.default_rng(seed).standard_normal((2, 6), np.float32)
    agreeing = np.sign(gradient @ reference) * gradient
    np.testing.assert_array_equal(agem.project(agreeing, reference), agreeing)
    projected = agem.project(-agreeing, reference).numpy()
    assert projected @ reference == pytest.approx(0, abs=1e-5)
    assert np.linalg.matrix_rank([projected + agreeing, reference], tol=1e-4) == 1
    np.testing.assert_array_equal(agem.project(gradient, 0 * reference), gradient)


def test_agem_steps_orthogonally_to_the_gradient_of_earlier_tasks(after_tasks):
    run, stream = after_tasks("agem", 1)
    batch = first_batch(run, stream)
    assert set(batch.replay.labels.numpy()) == {0, 1}
    reference = gradient_of(run.method, *batch.replay)
    assert gradient_of(run.method, *batch.stream) @ reference < -0.01
    assert step_direction(run.method, batch) @ reference == pytest.approx(0, abs=1e-4)


@given(SEEDS, st.sampled_from([0.0, 0.5]))
def test_gem_solves_its_programme_as_a_general_solver_does(seed, least):
    gradient, *references = np.random.default_rng(seed).standard_normal((4, 8), np.float32)
    rows = np.array(references)
    rows[0] *= -np.sign(rows[0] @ gradient)
    gram, linear = (rows @ rows.T).astype(float) + 1e-3 * np.eye(3), (rows @ gradient).astype(float)
    duals = optimize.minimize(
        lambda v: v @ gram @ v / 2 + linear @ v, np.ones(3), bounds=[(least, None)] * 3, tol=1e-14
    ).x
    projected = gem.project(gradient, rows, least).numpy()
    np.testing.assert_allclose(projected, gradient + duals @ rows, atol=1e-3)
    assert (rows @ projected >= -1e-3 * duals - 1e-4).all()
    agreeing = rows * np.sign(rows @ gradient)[:, None]
    np.testing.assert_array_equal(gem.project(gradient, agreeing, least), gradient)


def test_gem_raises_no_earlier_tasks_loss(after_tasks):
    run, stream = after_tasks("gem", 2, "--memory_strength=0", "--buffer_size=24")
    method, memory, batch = run.method, run.memory, first_batch(run, stream)
    assert memory.tasks.tolist() == [0] * 6 + [1] * 6
    halves = zip(np.split(memory.images, 2), np.split(memory.labels, 2), strict=True)
    references = np.array([gradient_of(method, *half) for half in halves])
    assert (references @ gradient_of(method, *batch.stream)).min() < -0.05
    assert (references @ step_direction(method, batch)).min() > -0.002


def test_gss_replaces_a_slot_in_proportion_to_its_score():
    grid = (np.arange(40, dtype=np.float32) + 0.5) / 40
    uniforms = np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2)
    scores = tf.constant([0.5, 1.5, 0.0])
    slots, wins = tf.vectorized_map(lambda u: gss.contest(scores, 0.5, u), uniforms)
    taken = np.bincount(slots, wins, minlength=3) / len(uniforms)
    np.testing.assert_allclose(taken, [1 / 4 * 0.5 / 1, 3 / 4 * 1.5 / 2, 0])


def test_gss_stores_only_what_differs_from_its_memory(after_tasks):
    run, stream = after_tasks("gss", 0, "--buffer_size=4", "--classes=2", "--tasks=1")
    method, batch = run.method, first_batch(run, stream)
    same = tf.repeat(batch.originals[:1], 4, axis=0)

    def offer(label):
        method.offer(same, tf.fill([4], label), batch.noise | {"contest": tf.zeros([10, 2])})
        return [method.task_weights[name].numpy() for name in ("labels", "scores")]

    weights = flat_weights(method)
    for _ in range(2):  # the second time its gradient is one that the memory has
        labels, scores = offer(0)
        assert (labels.tolist(), scores.tolist()) == ([0] * 4, pytest.approx([0.1] * 4))
    cosine = np.dot(*(method.direction(same, tf.fill([4], label)) for label in (0, 1)))
    assert cosine < 0
    labels, scores = offer(1)
    assert (labels.tolist(), scores[0]) == ([1, 0, 0, 0], pytest.approx(1 + cosine, abs=1e-5))
    np.testing.assert_array_equal(flat_weights(method), weights)


def test_hal_holds_the_outputs_at_its_anchors(after_tasks):
    run, stream = after_tasks("hal", 1, "--anchor_weight=20", "--anchor_steps=5")
    method, batch = run.method, first_batch(run, stream)
    assert method.anchor_labels.numpy()[-3:].tolist() == [-1, 0, 1]
    anchors, weights = 255 * method.anchors.numpy()[-2:], method.get_weights()
    plain = gradient_of(method, batch.images, batch.labels)
    descend_along(method, plain)
    ahead = method.logits(anchors, training=False)
    method.set_weights(weights)
    drift = flat_gradient(
        method, lambda: 20 * tf.reduce_mean((ahead - method.logits(anchors, training=False)) ** 2)
    )
    assert np.abs(drift).max() > 0.01
    np.testing.assert_allclose(step_direction(method, batch), plain + drift, atol=1e-4)
    method.forget([0])
    assert method.anchor_labels.numpy()[-2:].tolist() == [-1, 1]


def test_hals_anchors_are_inputs_that_a_step_on_old_images_hurts(after_tasks):
    run, _ = after_tasks("hal", 1, "--anchor_feature_weight=0", "--anchor_steps=20")
    method, old = run.method, run.memory.labels == 0
    images, labels = run.memory.images[old].astype(np.float32), run.memory.labels[old]
    start, label = tf.fill([1, 8, 8, 1], 0.5), tf.constant([1])
    anchor = method.learn_anchors(images, labels, start, label, 0.1)

    def losses():
        return np.array([method.classification_loss(Part(255 * x, label)) for x in (start, anchor)])

    before = losses()
    descend_along(method, gradient_of(method, images, labels))
    at_start, at_anchor = losses() - before
    assert at_anchor > at_start + 0.01


def test_ewc_weights_its_penalty_by_each_images_own_gradient(after_tasks):
    run, stream = after_tasks("ewc", 1, "--train_images_per_task=6", "--consolidation_weight=3")
    method, source, fisher = run.method, run.benchmark.tasks[0].train, 0
    for image, label in zip(source.read(np.arange(6)), source.labels, strict=True):
        likelihood = np.exp(-cross_entropy(method.logits(image[None]), label[None]))
        fisher += likelihood * gradient_of(method, image[None], label[None]) ** 2 / 6
    batch, earlier = first_batch(run, stream), flat_weights(method)
    assert method.train_step(batch)["loss/consolidation"] == 0
    expected = 3 * np.sum(fisher * (flat_weights(method) - earlier) ** 2)
    assert float(method.train_step(batch)["loss/consolidation"]) == pytest.approx(
        expected, rel=1e-4
    )


def test_ewc_stays_stable_under_any_weight(after_tasks):
    run, stream = after_tasks("ewc", 1, "--consolidation_weight=1e9")
    batch, earlier = first_batch(run, stream), flat_weights(run.method)
    for _ in range(8):
        run.method.train_step(batch)
    assert np.abs(flat_weights(run.method) - earlier).max() < 1


def test_hals_anchors_start_between_0_and_1_as_the_network_sees_them(after_tasks):
    more = ("--pixel_mean=0.5", "--pixel_std=0.25", "--anchor_steps=1", "--learning_rate=1e-9")
    method = after_tasks("hal", 1, *more)[0].method
    anchors = method.anchors.numpy()[-2:]
    seen = method.backbone.get_layer("standardize")(to_pixels(method.backbone, anchors))
    np.testing.assert_allclose(seen, anchors, atol=1e-6)
    assert 0 <= anchors.min() < anchors.max() < 1
