import logging

import keras
import numpy as np
import pytest
import tensorflow as tf

import kcl
from kcl.encoders.cache import shared_cache
from kcl.encoders.fingerprint import fingerprint_of
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.paths import cache_home
from kcl.pipelines.streams.digests import digests
from tests.learner.conftest import named, new_learner, small_network

PASSED = []


@keras.saving.register_keras_serializable("tests")
class Counting(keras.Layer):
    def call(self, features):
        counted = tf.numpy_function(lambda x: PASSED.append(len(x)) or x, [features], tf.float32)
        return tf.ensure_shape(counted, features.shape)


def passes_of(tiny, network=None, **options):
    backbone = keras.Sequential([network or small_network(), Counting()])
    frozen = {"backbone": backbone, "input_range": (0, 1), "freeze_backbone": True}
    PASSED.clear()
    result = kcl.run(
        **{"dataset": tiny, "tasks": 2, "method": "ridge", "augmentation": "none"}
        | frozen
        | options
    )
    return sum(PASSED), result


def test_each_image_passes_once_and_other_runs_share_it(tiny, caplog):
    caplog.set_level(logging.INFO, "kcl")
    passes, first = passes_of(
        tiny, feature_cache=False, method="er", classifier="class_means", xla=False
    )
    assert passes == 8 * 33
    assert not cache_home().exists()
    (passes, first), (later_passes, again) = passes_of(tiny), passes_of(tiny)
    assert (passes, later_passes) == (8 * 33, 0)
    assert (again.scores, again.cost) == (first.scores, first.cost)
    assert passes_of(tiny, method="simplecil", seed=1, class_order_seed=2)[0] == 0
    assert str(cache_home() / "features") in caplog.text


@pytest.mark.parametrize("change", ["weights", "layers", "preprocessing"])
def test_another_encoder_gets_features_of_its_own(change, tiny):
    passes_of(tiny, tasks=1)
    network = small_network()
    if change == "weights":
        network.weights[1].assign(np.ones(48))
    if change == "layers":
        network.add(keras.layers.ReLU())
    input_range = (-1, 1) if change == "preprocessing" else (0, 1)
    assert passes_of(tiny, network, tasks=1, input_range=input_range)[0] == 8 * 33


def with_a_skip(start):
    """The same layers and weights, whichever layer the skip connection starts from."""
    outputs = [keras.layers.Flatten()(pixels := keras.Input((4, 4, 3)))]
    for seed in range(3):
        kernel = keras.initializers.HeNormal(seed)
        outputs.append(keras.layers.Dense(600, kernel_initializer=kernel)(outputs[-1]))
    return keras.Model(pixels, outputs[-1] + outputs[start])


IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 4, 3), np.uint8)


def cached_features(backbone):
    return shared_cache(fingerprint_of(backbone)).features(
        IMAGES, lambda images: backbone(images).numpy()
    )


def test_a_cache_is_shared_under_other_names_but_not_under_other_wiring():
    cached_features(with_a_skip(start=1))
    assert shared_cache(fingerprint_of(with_a_skip(start=1))).held(digests(IMAGES)) is not None
    rewired = with_a_skip(start=2)
    np.testing.assert_array_equal(cached_features(rewired), rewired(IMAGES))


@pytest.mark.parametrize("lost_bytes", [1, 300, 2000, 4096, 5000])
def test_a_cache_that_is_cut_short_gives_the_right_features(lost_bytes):
    backbone = with_a_skip(start=1)
    expected = cached_features(backbone)
    [path] = cache_home().glob("features/*")
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    np.testing.assert_allclose(cached_features(backbone), expected, atol=0.01)


def test_unlearn_erases_features_from_the_caches_of_other_backbones_too():
    cache = shared_cache(fingerprint_of(with_a_skip(start=1)))
    cache.features(IMAGES, lambda images: np.ones((len(images), 2), np.float32))
    learner = kcl.Learner.create(with_a_skip(start=2), input_range=(0, 1))
    learner.learn((IMAGES[:4], [0, 0, 1, 1]))
    learner.learn((IMAGES[4:], [0, 1]))
    learner.unlearn((IMAGES[4:], [0, 1]))
    held = [cache.held(digests(image[None])) is not None for image in IMAGES]
    assert held == [True] * 4 + [False] * 2


def test_a_cache_whose_path_cannot_be_examined_is_done_without(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ("too long" * 50)))
    backbone = with_a_skip(start=1)
    np.testing.assert_array_equal(cached_features(backbone), backbone(IMAGES))
    assert "without the cache" in caplog.text


def test_a_damaged_cache_is_named_and_not_used(tiny, caplog):
    _, before = passes_of(tiny, tasks=1)
    [path] = cache_home().glob("features/*")
    path.write_bytes(path.read_bytes()[5000:])
    assert passes_of(tiny, tasks=1)[1].scores == before.scores
    assert f"without the cache {path}" in caplog.text


def test_an_update_passes_each_image_once_and_keeps_no_cache():
    learner = kcl.Learner.create(
        keras.Sequential([small_network(), Counting()]), input_range=(0, 1)
    )
    PASSED.clear()
    learner.learn(named(range(2), 10), validation_fraction=0.2)
    assert sum(PASSED) == 20
    assert not cache_home().exists()


def test_an_update_reads_each_image_for_its_digest_and_for_its_features_alone(monkeypatch):
    counts, conform = [], ImageFormat.conform
    monkeypatch.setattr(
        ImageFormat, "conform", lambda self, x: counts.append(len(x)) or conform(self, x)
    )
    report = new_learner().learn(named(range(2), 20))
    assert sum(counts) == 2 * 40 + len(report.suspects)
