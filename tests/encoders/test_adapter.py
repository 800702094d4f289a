import keras
import numpy as np
import pytest
from keras import layers

import kcl
from kcl.errors import Stopped
from kcl.train import read_experiment
from tests.helpers import (
    Interrupt,
    assert_same_arrays,
    build_run,
    last_checkpoint,
    stored_state,
    tiny_flags,
    train,
)
from tests.learner.conftest import named


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    keras.utils.set_random_seed(0)
    images = keras.Input((8, 8, 1))
    x = layers.Reshape((4, 16))(layers.Conv2D(16, 4, 4)(images))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    x = x + layers.Dense(16)(layers.Dense(32, "gelu")(x))
    keras.Model(images, x).save(path := tmp_path_factory.mktemp("backbone") / "transformer.keras")
    return path


def test_an_adapter_starts_as_no_change_and_resumes_exactly(transformer, tiny, tmp_path):
    def flags(name):
        network = f"--backbone={transformer}", "--input_range=0,1", "--steps_per_call=2"
        return tiny_flags(tiny, tmp_path / name, "ridge", *network, "--adapter_rank=2", "--tasks=2")

    method, images = build_run(flags("unbroken")).method, named([0], 3)[0]
    np.testing.assert_allclose(method.adapter.features(images), method.embed_now(images), atol=1e-5)
    assert not method.backbone.trainable_weights
    train(flags("unbroken"))
    with pytest.raises(Stopped):
        train(flags("broken"), Interrupt(3))
    train(flags("broken"))
    assert_same_arrays(
        *(last_checkpoint(tmp_path / name).arrays for name in ("broken", "unbroken"))
    )


def test_it_helps_and_changes_dense_kernels_by_its_rank_in_the_first_task_alone(transformer):
    plain, adapted = (
        kcl.Learner.create(
            transformer, "simplecil", input_range=(0, 1), adapter_rank=rank, learning_rate=0.01
        )
        for rank in (0, 2)
    )
    for learner in (plain, adapted):
        learner.learn(named(range(4), 60))
    unseen = named(range(4), 150, skip=60)
    scores = adapted.evaluate(unseen)
    assert scores.accuracy > plain.evaluate(unseen).accuracy + 10
    assert sum(scores.unscorable.values()) <= 6  # training has not made near-copies of them
    before, after = stored_state(plain), stored_state(adapted)
    changes = [after[name] - before[name] for name in before if name.startswith("weights/")]
    ranks = [np.linalg.matrix_rank(change.reshape(len(change), -1), 1e-5) for change in changes]
    assert sorted(filter(None, ranks)) == [2] * 6
    assert adapted.learn(named([4])).steps == 0
    np.testing.assert_array_equal(stored_state(adapted)["weights/2"], after["weights/2"])
    assert adapted.predict(named([0], 1)[0])[0].novelty is not None


@pytest.mark.parametrize("protocol", ["online", "offline", "update"])
def test_an_adapter_trains_gently_unless_told_otherwise(protocol):
    def chosen(*flags):
        options = read_experiment(["--dataset=mnist_sample", "--method=ridge", *flags])[0].options
        return options.optimizer, options.learning_rate

    under = f"--protocol={protocol}"
    assert chosen(under, "--adapter_rank=2") == ("adam", 1e-4)
    assert chosen(under, "--adapter_rank=2", "--learning_rate=0.5") == ("adam", 0.5)
    assert chosen(under, "--adapter_rank=0") == chosen(under) != ("adam", 1e-4)


def test_a_backbone_without_dense_layers_is_refused():
    with pytest.raises(kcl.InputError, match="adapter_rank needs"):
        kcl.Learner.create("patches", width=2, adapter_rank=2).learn(named([0]))
