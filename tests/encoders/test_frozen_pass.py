"""A frozen backbone on OpenVINO gives Keras's features, and is compiled once."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import kcl
from kcl import embed, predict
from kcl.backend import openvino_runtime
from kcl.encoders import compiled_cache, frozen_pass
from kcl.encoders.encoder import Encoder
from kcl.learner.learner import snapshot_of
from kcl.learner.storage import files
from kcl.pipelines.paths import cache_home
from tests.helpers import error_of, write_folder
from tests.learner.conftest import named

IMAGES = named(range(3), 3, "test")[0]


def network(*more, seed=0, frozen=True):
    """It has just enough weights to be compiled."""
    keras.utils.set_random_seed(seed)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(128, 3, activation="relu"),
            layers.BatchNormalization(),
            layers.Flatten(),
            layers.Dropout(0.1),
            layers.Dense(112),
            *more,
        ]
    )
    model.trainable = not frozen
    return model


def assert_gives_its_features(features, model):
    expected = np.asarray(model(np.float32(IMAGES)))
    np.testing.assert_allclose(features, expected, atol=1e-4 * np.abs(expected).max())


@pytest.fixture
def compilations(monkeypatch):
    precisions = []
    compile_model = openvino_runtime.compile_model

    def counted(model, precision):
        precisions.append(precision)
        return compile_model(model, precision)

    monkeypatch.setattr(openvino_runtime, "compile_model", counted)
    return precisions


@pytest.mark.parametrize("threads", [1, 2])
def test_features_are_keras_own_and_ignore_the_batch(threads, monkeypatch):
    monkeypatch.setattr(frozen_pass, "threads_in_use", lambda: {"threads": threads})
    encoder = Encoder(network())
    features = encoder.embed_now(IMAGES)
    assert encoder.frozen_pass.compiled("float32")
    assert_gives_its_features(features, encoder.backbone)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(encoder.embed_now, np.split(IMAGES, [1, 1, 3, 4])))
    np.testing.assert_array_equal(np.concatenate(parts), features)


def test_the_same_weights_are_compiled_once_and_others_anew(compilations):
    for seed, compiled_so_far in ((0, 1), (0, 1), (1, 2)):
        model = network(seed=seed)
        assert_gives_its_features(Encoder(model).embed_now(IMAGES), model)
        assert len(compilations) == compiled_so_far


@pytest.mark.parametrize("damage", [lambda b: b[:-999], lambda b: b[:9999] + bytes(64) + b[10063:]])
def test_a_damaged_compiled_file_is_made_again(damage, compilations):
    Encoder(network()).embed_now(IMAGES)
    [path] = cache_home().glob("compiled/*")
    path.write_bytes(damage(path.read_bytes()))
    assert_gives_its_features(Encoder(network()).embed_now(IMAGES), network())
    assert len(compilations) == 2


def test_a_compiled_file_that_openvino_refuses_is_made_again(compilations):
    encoder = Encoder(network())
    compiled_cache.write(b"from another machine", encoder.frozen_pass._name("float32"))
    assert_gives_its_features(encoder.embed_now(IMAGES), network())
    assert len(compilations) == 1


def test_it_runs_without_a_cache_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    encoder = Encoder(network())
    assert_gives_its_features(encoder.embed_now(IMAGES), network())
    assert encoder.frozen_pass.compiled("float32")


def test_the_cache_drops_what_was_used_least_recently(monkeypatch):
    monkeypatch.setattr(compiled_cache, "_MOST_BYTES", 2500)
    for age, name in enumerate("ab"):
        compiled_cache.write(bytes(1000), name)
        os.utime(compiled_cache._path(name), (age, age))
    compiled_cache.read("a")
    compiled_cache.write(bytes(1000), "c")
    assert [bool(compiled_cache.read(name)) for name in "abc"] == [True, False, True]


class InPython(keras.Layer):
    def call(self, features):
        return tf.ensure_shape(tf.numpy_function(np.tanh, [features], tf.float32), features.shape)


def test_a_backbone_that_cannot_be_compiled_stays_on_tensorflow(compilations):
    for _ in range(2):
        encoder = Encoder(network(InPython()))
        assert_gives_its_features(encoder.embed_now(IMAGES), encoder.backbone)
        assert encoder.frozen_pass.compiled("float32") is None
    assert len(compilations) == 1


def test_a_wrong_compilation_is_not_used(monkeypatch):
    wrong = openvino_runtime.compile_model(network(seed=1), "float32")
    monkeypatch.setattr(openvino_runtime, "compile_model", lambda *_: wrong)
    assert_gives_its_features(Encoder(network()).embed_now(IMAGES), network())


def test_a_backbone_that_may_train_is_not_compiled(compilations):
    encoder = Encoder(network(frozen=False))
    encoder.backbone.trainable = False  # as a method may do for one task
    encoder.embed_now(IMAGES)
    assert not compilations


def test_features_follow_an_adapter_that_is_merged():
    learner = kcl.Learner.create(network(), input_range=(0, 1), adapter_rank=2, learning_rate=0.01)
    learner.learn(named(range(3)), validation_fraction=0.2)  # which needs features before training
    assert_gives_its_features(learner.embed(IMAGES), snapshot_of(learner).model.method.backbone)
    assert not np.allclose(learner.embed(IMAGES), network()(IMAGES / 255), atol=1e-3)


@pytest.mark.parametrize("cpu_has_it", [True, False])
def test_bfloat16_serves_an_update_and_no_prediction(cpu_has_it, compilations, monkeypatch):
    cpu_has_it &= openvino_runtime.has_bfloat16()
    monkeypatch.setattr(openvino_runtime, "has_bfloat16", lambda: cpu_has_it)
    plain, short = (kcl.Learner.create(network(), input_range=(0, 1)) for _ in range(2))
    short.learn(named(range(3)), precision="mixed_bfloat16")
    assert compilations[0] == ("mixed_bfloat16" if cpu_has_it else "float32")
    plain.learn(named(range(3)))
    np.testing.assert_array_equal(short.embed(IMAGES), plain.embed(IMAGES))
    assert [p.label for p in short.predict(IMAGES)] == [p.label for p in plain.predict(IMAGES)]


@pytest.mark.parametrize("method", ["ridge", "fecam"])
def test_commands_predict_without_loading_the_backbone(method, tmp_path, monkeypatch, capsys):
    learner = kcl.Learner.create(network(), method, input_range=(0, 1))
    learner.learn(named(range(3)))
    learner.save(tmp_path / "model")
    photos = write_folder(tmp_path / "photos", IMAGES, ["."] * len(IMAGES))
    flags = [f"--model={tmp_path / 'model'}", str(photos)]
    monkeypatch.setattr(files, "load_model", None)

    assert predict.main(flags) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    for line, expected in zip(lines, learner.predict(photos), strict=True):
        assert line["label"] == expected.label
        assert line["score"] == pytest.approx(expected.score, abs=1e-4)
        assert line["novelty"] == pytest.approx(expected.novelty, abs=1e-4)
    assert embed.main([*flags, f"--output={tmp_path / 'out.npz'}"]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["features"], learner.embed(photos))

    next(tmp_path.glob("model/files/*.keras")).write_bytes(b"damaged")
    assert "is damaged" in error_of(predict.main, flags, capsys)


def test_a_learner_from_elsewhere_is_loaded_only_once(tmp_path, monkeypatch):
    learner = kcl.Learner.create(network(), input_range=(0, 1))
    learner.learn(named(range(2)))
    learner.save(tmp_path / "model")
    flags = [f"--model={tmp_path / 'model'}", str(write_folder(tmp_path / "p", IMAGES[:1], ["."]))]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert predict.main(flags) == 0
    monkeypatch.setattr(files, "load_model", None)
    assert predict.main(flags) == 0


WITHOUT_TENSORFLOW = """
import sys
from kcl import predict
from kcl.cli.models import ModelOptions
from kcl.web import server, versions

model = ModelOptions(model=sys.argv[1])
assert predict.main([f"--model={sys.argv[1]}", sys.argv[2]]) == 0
assert versions.Versions(model.store(), model.predictor_of).current.number == 1
assert not {"tensorflow", "keras"} & sys.modules.keys()
"""


def test_predict_and_serve_need_neither_tensorflow_nor_the_catalogue(tmp_path):
    learner = kcl.Learner.create(network(), input_range=(0, 1))
    learner.learn(named(range(2)))
    learner.save(tmp_path / "model")
    for page in tmp_path.glob("model/files/*.npz"):
        page.unlink()
    photos = write_folder(tmp_path / "photos", IMAGES[:, :7], ["."] * len(IMAGES))
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, tmp_path / "model", photos]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    scores = [json.loads(line)["score"] for line in lines]
    assert scores == pytest.approx([each.score for each in learner.predict(photos)], abs=1e-4)


WITHOUT_REPORTS = """
import os, sys
from kcl.backend import no_telemetry
from kcl.encoders.encoder import Encoder
from tests.encoders.test_frozen_pass import IMAGES, network

events = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and events.append(event))
encoder = Encoder(network())
encoder.embed_now(IMAGES)
assert encoder.frozen_pass.compiled("float32")
assert not events, events
assert not os.path.exists("reached") and None not in sys.modules.values()

import openvino
try:  # the host's own use of the converter does reach it
    openvino.convert_model("missing.onnx")
except Exception:
    pass
assert os.path.exists("reached")
assert no_telemetry.import_onnxruntime().SETTING == "1"
"""


@pytest.mark.system
def test_no_runtime_reports_its_use(tmp_path):
    """Stand-ins take the place of what would send, so that even a failure sends nothing."""
    (tmp_path / "openvino_telemetry.py").write_text("open('reached', 'w'); raise ImportError")
    (tmp_path / "onnxruntime.py").write_text(
        "import os; SETTING = os.environ.get('ORT_DISABLE_TELEMETRY')"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    del env["ORT_DISABLE_TELEMETRY"]
    subprocess.run([sys.executable, "-c", WITHOUT_REPORTS], env=env, cwd=tmp_path, check=True)
