import logging

import keras
import numpy as np
import pytest
import tensorflow as tf

import kcl
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.paths import cache_home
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
