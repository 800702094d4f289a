"""The models that users bring, as backbones and to be adopted."""

import json
import os

import h5py
import keras
import numpy as np
import pytest
from keras import layers

import kcl
from tests.helpers import stored_method
from tests.learner.conftest import assert_keras_export_predicts_alike, named, small_network

DATA = named(range(2), 6)


def taught(backbone, **options):
    learner = kcl.Learner.create(backbone, **{"input_range": (0, 1)} | options)
    learner.learn(DATA)
    return learner


def features(learner):
    return stored_method(learner)[0].embed_now(DATA[0])


@pytest.mark.parametrize("name", ["net.h5", os.fsdecode(b"r\xe9seau.keras")])
def test_a_file_serves_as_the_model_in_it(name, tmp_path):
    small_network().save(saved := tmp_path / f"plain{os.path.splitext(name)[1]}")  # noqa: PTH122
    learner = taught(saved.rename(tmp_path / name))
    np.testing.assert_allclose(features(learner), small_network()(DATA[0] / 255), atol=1e-5)


def from_keras_2(path):
    small_network().save(path)
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][2]["config"]["gone_in_keras_3"] = True
        file.attrs.update(model_config=json.dumps(config), keras_version="2.15.0")


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("serving", lambda path: small_network().export(path, verbose=False), "is a SavedModel"),
        ("old.h5", from_keras_2, "Keras 2 wrote it"),
        ("net.weights.h5", lambda path: small_network().save_weights(path), "weights alone"),
        ("net.pt", lambda path: path.write_text("?"), "must be a whole .keras or .h5"),
    ],
)
def test_a_file_that_cannot_serve_gets_its_true_reason(name, write, expected, tmp_path):
    write(tmp_path / name)
    with pytest.raises(kcl.InputError, match=expected):
        taught(tmp_path / name)


@pytest.mark.parametrize(
    ("make", "options", "expected"),
    [
        (lambda: small_network, {}, "must be a keras.Model"),
        (small_network, {"pixel_std": (58,)}, "Divide them by 255"),
        (
            lambda: keras.Sequential([keras.Input((None, None, 1)), layers.Conv2D(2, 12)]),
            {},
            "Set image_size",
        ),
    ],
)
def test_a_backbone_that_cannot_work_is_refused(make, options, expected):
    with pytest.raises(kcl.InputError, match=expected):
        taught(make(), **options)


def test_unfreezing_trains_a_model_that_was_marked_as_not_trainable():
    (network := small_network()).trainable = False
    learner = taught(network, method="finetune", freeze_backbone=False, min_steps=5)
    assert np.abs(features(learner) - network(DATA[0] / 255)).max() > 1e-4
    assert not network.trainable


def test_the_keras_export_neither_augments_nor_follows_the_hosts_precision(tmp_path):
    network = keras.Sequential([keras.Input((8, 8, 1)), layers.RandomFlip(), small_network()])
    keras.config.set_dtype_policy("mixed_float16")
    try:
        learner = taught(network)
        assert_keras_export_predicts_alike(learner, tmp_path)
        assert keras.config.dtype_policy().name == "mixed_float16"
    finally:
        keras.config.set_dtype_policy("float32")
    np.testing.assert_allclose(features(learner), small_network()(DATA[0] / 255), atol=1e-5)


def test_adopt_looks_into_a_nested_head():
    base, hidden, last = (
        small_network(),
        layers.Dense(48, use_bias=False),
        layers.Dense(1, "sigmoid"),
    )
    head = keras.Sequential([keras.Input((48,)), hidden, keras.Sequential([last])])
    model, inputs = keras.Sequential([keras.Input((8, 8, 1)), base, head]), DATA[0] / 255
    hidden.set_weights([2 * np.eye(48)])
    zero, one = np.split(2 * base(inputs).numpy(), 2)
    gap = one.mean(axis=0) - zero.mean(axis=0)
    last.set_weights([gap[:, None], -(zero + one).mean(axis=0)[None] @ gap / 2])
    learner = kcl.Learner.adopt(model, {"one": 1, "zero": 0}, DATA, input_range=(0, 1))
    assert (learner.class_names, learner.agreement) == (["zero", "one"], 100)
    np.testing.assert_allclose(features(learner), 2 * base(inputs), atol=1e-5)
