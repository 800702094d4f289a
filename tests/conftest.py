import functools
import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ["KERAS_BACKEND"] = "tensorflow"
if not (ON_A_GPU := bool(os.environ.get("KCL_TEST_ON_GPU"))):  # as make test-accelerator sets it
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["NO_GCE_CHECK"] = "true"

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import settings
from keras import layers

from kcl.backend.strategies import set_numerics
from kcl.engine.callbacks.tensorboard import TensorBoard
from tests.helpers import digits, write_folder

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
if ON_A_GPU:  # the contract compares a resumed run bit for bit
    set_numerics(deterministic=True, tf32=False)
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure():
    if ON_A_GPU and not tf.config.list_physical_devices("GPU"):
        raise pytest.UsageError("TensorFlow finds no GPU. kcl doctor says why.")


def pytest_collection_finish():
    gc.freeze()  # so that no collection looks at the modules again


@pytest.fixture(autouse=True)
def private_cache(request, tmp_path_factory, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def no_drawing(request, monkeypatch):
    """Figures take longer than these tests' training, so only tests that look at them get any."""
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr(TensorBoard, "_record_pictures", lambda *_: None)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """An .npz of eight real digits at 8 by 8 pixels: 23 training and 10 test images of each."""
    path = tmp_path_factory.mktemp("data") / "tiny.npz"
    (x_train, y_train), (x_test, y_test) = digits(range(8), 23), digits(range(8), 10, "test")
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return path


@pytest.fixture(scope="session")
def outside(tmp_path_factory):
    """A folder of loose images of the two digits that `tiny` lacks, at another size."""
    images = digits([8, 9], 10)[0].repeat(2, axis=1)
    return write_folder(tmp_path_factory.mktemp("outside"), images, ["."] * len(images))


@pytest.fixture(scope="session")
def own_backbone(tmp_path_factory):
    """Flags for a user's small convolutional backbone with BatchNorm, by its dropout rate."""

    @functools.cache
    def flags(dropout=0.0):
        path = tmp_path_factory.mktemp("backbone") / "net.keras"
        keras.utils.set_random_seed(1)
        keras.Sequential(
            [
                keras.Input((8, 8, 1)),
                layers.Conv2D(4, 3, 2, use_bias=False),
                layers.BatchNormalization(momentum=0.9),
                layers.Activation("tanh"),
                layers.Reshape((36,)),
                *([layers.Dropout(dropout)] if dropout else []),
                layers.Dense(12, "tanh"),
            ]
        ).save(path)
        return [f"--backbone={path}", "--input_range=0,1"]

    return flags


@pytest.fixture(scope="session")
def transformer(tmp_path_factory):
    """Flags for a small transformer, whose five tokens each see all of an 8 by 8 image."""
    keras.utils.set_random_seed(1)
    tokens = keras.Input((None, 16))
    normed = layers.LayerNormalization()(tokens)
    attended = tokens + layers.MultiHeadAttention(2, 8)(normed, normed)
    path = tmp_path_factory.mktemp("transformer") / "net.keras"
    block = keras.Model(tokens, layers.LayerNormalization()(attended))
    embedding = [layers.Flatten(), layers.Dense(16), layers.RepeatVector(5)]
    keras.Sequential([keras.Input((8, 8, 1)), *embedding, block]).save(path)
    return [f"--backbone={path}", "--input_range=-1,1"]


@pytest.fixture(scope="session")
def pretrained_transformer(transformer):
    """The path of that transformer, after it has learned digits from pixels between -1 and 1."""
    path = Path(transformer[0].partition("=")[2])
    network = keras.saving.load_model(path)
    keras.utils.set_random_seed(1)
    classifier = keras.Sequential([network, layers.GlobalAveragePooling1D(), layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    classifier.compile(keras.optimizers.Adam(0.01), loss, jit_compile=False)
    images, labels = digits(range(10), 50)
    classifier.fit(images / 127.5 - 1, labels, epochs=15, verbose=0)
    network.save(path.with_stem("pretrained"))
    return str(path.with_stem("pretrained"))
