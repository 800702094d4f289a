"""What defines MUC, SDC, IL2A, SSRE and ABD. Each loss is checked against NumPy."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import layers
from scipy import ndimage, stats
from scipy.special import log_softmax, softmax

import kcl
from kcl.classifiers.statistics import unit_length
from kcl.encoders.adapter import SideBranches
from kcl.encoders.backbones import build_backbone
from kcl.encoders.batch_norm import batch_norms, convolution_before, fold
from kcl.encoders.encoder import Encoder
from kcl.engine.phases import phase_streams
from kcl.errors import Stopped
from kcl.methods.exemplar_free.abd import build_generator
from kcl.methods.exemplar_free.il2a import mixing_shares
from kcl.methods.exemplar_free.sdc import drift_at
from kcl.methods.exemplar_free.ssre import expandable
from kcl.options.network import NetworkOptions
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import in_runs
from kcl.store.checkpoints import Progress
from tests.helpers import (
    Interrupt,
    assert_same_arrays,
    build_run,
    digits,
    first_batch,
    last_checkpoint,
    stored_state,
    tiny_flags,
    train,
)

SMALL_GENERATOR = ("--generator_width=4", "--generator_steps=6")


def errors(logits, labels):
    return -log_softmax(logits, 1)[np.arange(len(labels)), labels]


def distilled(now, then):
    return -(softmax(then / 2, 1) * log_softmax(now / 2, 1)).sum(1).mean()


def linear(head, features):
    return np.asarray(features) @ head.kernel.numpy().T + head.bias.numpy()


def assert_terms(terms, **expected):
    assert {name: float(t) for name, t in terms.items()} == pytest.approx(expected, 1e-3, 1e-6)


def batches_by_phase(run, stream):
    """Each phase's first batch, after a step on it, so that the teacher differs."""
    for phase in phase_streams(run.method, stream, Progress()):
        batch = next(iter(phase.batches()))
        run.method.train_step(batch)
        yield batch


def test_mucs_two_losses(after_tasks, outside):
    run, stream = after_tasks("muc", 2, f"--outside_dataset={outside}")
    method, phases = run.method, batches_by_phase(run, stream)
    batch = next(phases)
    now, then = method.features(batch), method.teacher(batch)
    sides = [linear(method.side_heads, each).reshape(10, 8, 3)[:, 2:4] for each in (now, then)]
    logits = linear(method.head, now)
    assert_terms(
        method.loss_terms(batch),
        cross_entropy=errors(logits[:, 4:6], batch.labels - 4).mean() / 3,
        distillation=distilled(logits[:, :4], linear(method.old_head, then)[:, :4]) * 2 / 3,
        side_distillation=sum(distilled(*(s[..., k] for s in sides)) for k in range(3)) * 2 / 9,
    )

    network = method.backbone.get_weights()
    batch = next(phases)
    np.testing.assert_equal(method.backbone.get_weights(), network)
    logits = linear(method.side_heads, method.embed_now(batch.images)).reshape(10, 8, 3)[:, 4:6]
    labels, own = batch.labels.numpy(), batch.labels.numpy() >= 0
    assert 0 < own.sum() < 10
    pairs = itertools.combinations(softmax(logits[~own], 1).T, 2)
    assert_terms(
        method.side_terms(batch),
        side_cross_entropy=sum(errors(logits[own, :, k], labels[own] - 4).mean() for k in range(3)),
        discrepancy=-sum(np.abs(first - second).mean() for first, second in pairs),
    )


def test_muc_needs_outside_images_and_the_same_ones_to_resume(tiny, outside, tmp_path):
    with pytest.raises(kcl.InputError, match="--outside_dataset"):
        build_run(tiny_flags(tiny, tmp_path, "muc"))
    with pytest.raises(kcl.InputError, match=r"outside_dataset: .*absent does not exist"):
        build_run(tiny_flags(tiny, tmp_path, "muc", f"--outside_dataset={tmp_path}/absent"))
    images, labels = digits([8, 9], 2)
    np.savez(path := tmp_path / "outside.npz", x_train=images, y_train=labels)
    flags = tiny_flags(tiny, tmp_path / "run", "muc", f"--outside_dataset={path}")
    with pytest.raises(Stopped):
        train(flags, Interrupt(1))
    np.savez(path, x_train=images[1:], y_train=labels[1:])
    with pytest.raises(kcl.InputError, match="outside_dataset has changed"):
        train(flags)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(2, 8))
def test_runs_hold_one_class_and_every_image_comes_once(sizes, length):
    random = np.random.default_rng(0)
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    order = in_runs(labels, length, random)
    assert sorted(order) == list(range(len(labels)))
    whole = sum(size // length for size in sizes)
    assert not np.ptp(labels[order][: whole * length].reshape(whole, length), axis=1).any()


def test_sdcs_batches_are_balanced_and_its_loss_takes_every_triplet(after_tasks):
    run, stream = after_tasks("sdc", 1, "--embedding_distillation_weight=1")
    batch, method = next(batches_by_phase(run, stream)), run.method
    labels = batch.labels.numpy()
    assert np.bincount(labels).tolist() == [0, 0, 5, 5]
    now, then = (unit_length(f(batch).numpy()) for f in (method.features, method.teacher))
    losses = [
        max(0, np.linalg.norm(now[a] - now[p]) - np.linalg.norm(now[a] - now[n]) + 0.2)
        for a, p, n in itertools.permutations(range(10), 3)
        if labels[a] == labels[p] != labels[n]
    ]
    terms = method.embedding_terms(batch)
    assert_terms(terms, triplet=np.mean(losses), distillation=((now - then) ** 2).sum() / 2)


def test_sdc_moves_old_prototypes_as_the_embeddings_near_them_moved(after_tasks):
    then = np.random.default_rng(0).normal(size=(9, 3))
    np.testing.assert_allclose(drift_at(50 * then[:2], then, then + 0.3, 0.2), 0.3)

    run, stream = after_tasks("sdc", 1)
    method = run.method
    before, then = method.prototypes.means.numpy(), method.image_encoder.embed_all(stream.source)
    next(batches_by_phase(run, stream))
    method.prepare_prediction(stream.source)
    then, now = unit_length(then), unit_length(method.image_encoder.embed_all(stream.source))
    weights = np.exp(-((then - before[0]) ** 2).sum(axis=1) / 0.08)
    moved, means = weights @ (now - then) / weights.sum(), method.prototypes.means.numpy()
    assert np.abs(moved).max() > 1e-3
    np.testing.assert_allclose(means[0], before[0] + moved, atol=1e-5)
    np.testing.assert_allclose(means[2], now[stream.source.labels == 2].mean(axis=0), atol=1e-5)


def test_il2as_shares_follow_a_beta_distribution_near_a_half():
    shares = mixing_shares(np.random.default_rng(0).normal(size=(4000, 2, 40))).numpy()
    assert 0.4 <= shares.min() < shares.max() <= 0.6
    assert (shares == 0.5).mean() == pytest.approx(2 * stats.beta(20, 20).cdf(0.4), abs=0.02)


def test_il2as_mixtures_and_its_loss(after_tasks):
    run, stream = after_tasks("il2a", 1, "--task_sizes=2,3,3", "--tasks=3", "--prototype_weight=7")
    method, first = run.method, run.stream(run.stages[0]).source.of_class(1)
    covariance = np.cov(method.image_encoder.embed_all(first).T)
    np.testing.assert_allclose(method.gaussians.covariances[1], covariance, atol=1e-5)

    batch = next(batches_by_phase(run, stream))
    images, labels = list(batch.images.numpy().astype(float)), list(batch.labels.numpy())
    shares = mixing_shares(batch.noise["share"]).numpy()
    for round, partners in enumerate(np.argsort(batch.noise["partner"], axis=1)):
        for a, b in enumerate(partners):
            if labels[a] != labels[b]:
                images.append(shares[round, a] * images[a] + (1 - shares[round, a]) * images[b])
                labels.append(labels[a] + labels[b])  # the pairs of 2, 3 and 4 are 5, 6 and 7
    now, then = method.features(np.array(images)), method.teacher(np.array(images))
    logits = np.hstack([linear(method.head, now)[:, :5], method.pair_head(now)[:, :3]])
    old, rows = (batch.noise["class"].numpy() * 2).astype(int), method.head.kernel.numpy()[:5]
    spreads = method.gaussians.covariances.numpy()
    margins = [[(w - rows[y]) @ spreads[y] @ (w - rows[y]) for w in rows] for y in old]
    rehearsed = linear(method.head, method.gaussians.means.numpy()[old])[:, :5]
    rehearsed += method.options.covariance_strength / 2 * np.array(margins)
    assert_terms(
        method.loss_terms(batch),
        cross_entropy=errors(10 * logits, labels).mean(),
        semantic_augmentation=7 * errors(10 * rehearsed, old).mean(),
        distillation=method.options.feature_distillation_weight * np.linalg.norm(now - then),
    )


def test_folding_and_merging_leave_a_resnets_output_unchanged():
    random, format = np.random.default_rng(0), ImageFormat(8, 8, 3)
    encoder = Encoder(build_backbone(NetworkOptions(width=2, final_relu=False), format, 0))
    for weight in (w for norm in batch_norms(encoder.backbone) for w in norm.weights):
        weight.assign(random.uniform(0.5, 1.5, weight.shape))
    images = random.uniform(0, 255, (3, *format.shape))
    before = encoder.embed(images)
    for norm in batch_norms(encoder.backbone):
        fold(norm, convolution_before(norm))
    np.testing.assert_allclose(encoder.embed(images), before, rtol=1e-4, atol=1e-5)

    convolutions = expandable(encoder)
    assert (len(convolutions), sum(c.strides == (2, 2) for c in convolutions)) == (16, 3)
    branches = SideBranches(encoder, convolutions)
    branches.set_weights([random.normal(0, 0.2, w.shape) for w in branches.weights])
    expanded = branches.features(images)
    branches.merge()
    np.testing.assert_allclose(encoder.embed(images), expanded, rtol=1e-4, atol=1e-5)
    assert not np.allclose(expanded, before, atol=0.01)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_side_branch_is_a_parallel_convolution(stride):
    random, convolve = np.random.default_rng(0), layers.Conv2D(4, 3, stride)
    parts = layers.ZeroPadding2D(1), convolve, layers.Flatten()
    encoder = Encoder(keras.Sequential([keras.Input((8, 8, 3)), *parts]))
    branches, images = SideBranches(encoder, [convolve]), random.normal(size=(2, 8, 8, 3))
    branches.set_weights([kernel := random.normal(size=(1, 1, 3, 4))])
    beside = (images[:, ::stride, ::stride] @ kernel[0, 0]).reshape(2, -1)
    np.testing.assert_allclose(branches.features(images), encoder.embed(images) + beside, atol=1e-5)


def test_ssres_loss_and_that_only_branches_and_head_learn(after_tasks, own_backbone):
    run, stream = after_tasks("ssre", 1, *own_backbone(), "--learning_rate=0.01")
    method, before = run.method, run.method.backbone.get_weights()
    np.testing.assert_allclose(batch_norms(method.backbone)[0].moving_variance, 1, atol=2e-3)
    batch = next(batches_by_phase(run, stream))
    np.testing.assert_equal(method.backbone.get_weights(), before)
    now, then = method.branches.features(batch).numpy(), method.embed_now(batch.images)
    means, old = method.prototypes.means.numpy(), (batch.noise["class"].numpy() * 2).astype(int)
    likeness = (unit_length(now) @ unit_length(means[:2]).T).max(axis=1)
    of_images = errors(10 * linear(method.head, now)[:, :4], batch.labels)
    of_means = errors(10 * linear(method.head, means[old])[:, :4], old)
    drift = likeness @ np.linalg.norm(now - then, axis=1)
    assert abs(drift) > 1e-3
    assert_terms(
        method.expansion_terms(batch),
        cross_entropy=((1 - likeness) * of_images).mean(),
        distillation=method.options.feature_distillation_weight * drift,
        prototype_cross_entropy=method.options.prototype_weight * of_means.mean(),
    )


@pytest.mark.parametrize(
    ("method", "parts", "expected"),
    [
        ("ssre", lambda: [layers.Dense(2)], "has no 3x3 Conv2D"),
        (
            "ssre",
            lambda: [layers.Conv2D(2, 3, activation="relu"), layers.BatchNormalization(name="bn")],
            "bn does not follow a plain Conv2D",
        ),
        ("abd", lambda: [layers.Conv2D(2, 3)], "needs BatchNormalization"),
    ],
)
def test_a_backbone_that_does_not_suit_is_refused_by_name(method, parts, expected):
    network = keras.Sequential([keras.Input((8, 8, 1)), *parts()], name="mine")
    learner = kcl.Learner.create(network, method, input_range=(0, 1), freeze_backbone=False)
    with pytest.raises(kcl.InputError, match=expected) as refusal:
        learner.learn(digits([0, 1], 2))
    assert "'mine'" in str(refusal.value)


@pytest.mark.parametrize("shape", [(3, 5, 1), (32, 32, 3), (100, 70, 3)])
def test_the_generator_fits_any_format(shape):
    assert build_generator(ImageFormat(*shape), 2).output_shape == (None, *shape)


def test_abds_two_losses(after_tasks, own_backbone):
    run, stream = after_tasks("abd", 2, *own_backbone(), *SMALL_GENERATOR)
    method, phases = run.method, batches_by_phase(run, stream)
    batch, norm = next(phases), batch_norms(method.backbone)[0]
    images, pixels = (each.numpy() for each in method.dream(batch))
    logits = linear(method.old_head, method.embed_now(pixels))[:, :4]
    shares, maps = softmax(logits, 1).mean(0), convolution_before(norm)(pixels / 255).numpy()
    mean, variance, stored = maps.mean((0, 1, 2)), maps.var((0, 1, 2)), norm.moving_variance.numpy()
    gaps = np.log(variance / stored) - 1 + (stored + (norm.moving_mean - mean) ** 2) / variance
    blurred = ndimage.gaussian_filter(images, 1, mode="mirror", radius=2, axes=(1, 2))
    assert_terms(
        method.dream_terms(batch),
        content=errors(logits / 1000, logits.argmax(1)).mean(),
        diversity=1 + shares @ np.log(shares) / np.log(4),
        statistics=50 * np.mean(gaps) / 2,
        roughness=1e-3 * ((images - blurred) ** 2).mean(),
    )

    batch = next(phases)
    both = np.concatenate([batch.images, method.dream(batch)[1]])
    now, taught = method.features(both), linear(method.old_head, method.teacher(both))[:, :4]
    logits, labels = linear(method.head, now)[:, :6], [*batch.labels, *taught[10:].argmax(1)]
    assert_terms(
        method.loss_terms(batch),
        cross_entropy=errors(logits[:10, 4:], batch.labels - 4).mean() / 3,
        head_cross_entropy=(np.repeat([1 / 3, 2 / 3], 10) * errors(logits, labels)).mean(),
        distillation=0.1 * ((linear(method.old_head, now)[:, :4] - taught) ** 2).mean(),
    )
    with tf.GradientTape() as tape:
        of_head = method.loss_terms(batch)["head_cross_entropy"]
    assert not np.any(tape.gradient(of_head, method.backbone.trainable_variables[0].value))


@pytest.mark.parametrize(
    ("method", "more"), [("il2a", ()), ("ssre", ()), ("abd", SMALL_GENERATOR)], ids=str
)
def test_a_learner_keeps_no_scaffolding(method, more, tiny, own_backbone, tmp_path):
    run = build_run(tiny_flags(tiny, tmp_path, method, *own_backbone(), *more))
    first_batch(run, run.stream(run.stages[0]))
    scaffolding = ("pair_head", "branches", "generator")
    assert any(name.removeprefix("task/").startswith(scaffolding) for name in run.checkpoint()[1])
    assert not [name for name in stored_state(run.learner()) if name.startswith(scaffolding)]


@pytest.mark.parametrize("method", ["muc", "sdc", "ssre"])
def test_two_devices_train_as_one_does(method, tiny, outside, own_backbone, tmp_path):
    more = [*own_backbone(), "--classes=4", "--tasks=2", "--optimizer=sgd", "--learning_rate=0.003"]
    more += [f"--outside_dataset={outside}"] if method == "muc" else []
    train(tiny_flags(tiny, tmp_path / "one", method, *more))
    train(tiny_flags(tiny, tmp_path / "two", method, *more, "--strategy=mirrored", "--devices=2"))
    assert_same_arrays(*(last_checkpoint(tmp_path / name).arrays for name in ("one", "two")), 1e-4)
