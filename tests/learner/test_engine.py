"""An update runs on the engine of a run: with Keras's callbacks, strategies and precisions."""

import csv

import keras
import numpy as np
import pytest
from keras import callbacks

import kcl
from tests.helpers import assert_same_arrays, digits, stored_method, stored_state


def new_learner(method="finetune", **options):
    return kcl.Learner.create("mlp", method, width=8, epochs=4, min_steps=0, **options)


DATA = digits([0, 1], 16)  # two steps an epoch


def test_the_stock_callbacks_work(tmp_path, capsys):
    heard, learner = [], new_learner()
    listener = callbacks.LambdaCallback(
        on_train_begin=lambda logs: heard.append("begin"),
        on_epoch_end=lambda epoch, logs: heard.append(round(logs["learning_rate"], 4)),
        on_train_end=lambda logs: heard.append("end"),
    )
    stock = [
        callbacks.LearningRateScheduler(lambda epoch: 0.01 * (epoch + 1)),
        callbacks.CSVLogger(tmp_path / "log.csv"),
        callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        callbacks.TensorBoard(tmp_path / "board"),
        callbacks.ProgbarLogger(),
        callbacks.TerminateOnNaN(),
        history := callbacks.History(),
    ]
    learner.learn(DATA, callbacks=[*stock, listener])
    assert heard == ["begin", 0.01, 0.02, 0.03, 0.04, "end"]
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [float(row["loss"]) for row in rows] == pytest.approx(history.history["loss"])
    assert "Epoch 4/4" in capsys.readouterr().out
    assert list(tmp_path.glob("board/train/events.*"))
    scores = keras.saving.load_model(tmp_path / "4.keras")(DATA[0]).numpy().max(axis=1)
    np.testing.assert_allclose(scores, [p.score for p in learner.predict(DATA[0])], atol=1e-5)


def test_a_rate_that_a_callback_sets_lasts():
    plateau = callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=9, mode="min")
    new_learner().learn(DATA, callbacks=[plateau, history := callbacks.History()])
    assert history.history["learning_rate"] == pytest.approx([1e-3, 1e-3, 5e-4, 2.5e-4])


def test_early_stopping_ends_an_update_and_restores_the_best_weights():
    stopping = callbacks.EarlyStopping("loss", 9, patience=1, mode="min", restore_best_weights=True)
    stopped, short = new_learner(), new_learner()
    assert stopped.learn(DATA, callbacks=[stopping]).steps == 4
    short.learn(DATA, epochs=1)
    assert_same_arrays(stored_state(stopped), stored_state(short))


def test_a_protocol_given_to_an_update_acts_and_keeps_what_the_user_chose():
    assert kcl.Learner.create("mlp", "finetune").learn(DATA, protocol="online").steps == 4
    assert new_learner().learn(DATA, protocol="online").steps == 16


@pytest.mark.system
def test_an_update_on_two_devices_equals_one_on_one(tmp_path):
    learners = [new_learner("er", optimizer="sgd", learning_rate=0.1) for _ in range(2)]
    for learner, how in zip(learners, ({}, {"strategy": "mirrored", "devices": 2}), strict=True):
        learner.learn(DATA, **how)
        learner.learn(digits([2], 9), **how)
        learner.learn(digits([3], 9))
    assert_same_arrays(*map(stored_state, learners), 1e-5)
    learners[1].learn(digits([4], 9), strategy="mirrored", devices=2)
    for format in ("keras", "saved_model"):
        learners[1].export(tmp_path / format, format=format)


def test_an_update_in_mixed_precision_tracks_float32():
    states = []
    for precision in ("float32", "mixed_bfloat16", "mixed_float16"):
        learner = new_learner(optimizer="sgd", learning_rate=0.1)
        learner.learn(DATA, precision=precision)
        states.append(stored_state(learner))
    for state in states[1:]:
        assert_same_arrays(state, states[0], 0.02)
        assert (state["head/kernel"] != states[0]["head/kernel"]).any()


def test_after_an_early_stop_stored_logits_belong_to_their_images():
    learner = new_learner("derpp", buffer_size=6)
    learner.learn(DATA, callbacks=[callbacks.EarlyStopping("loss", 9, patience=1, mode="min")])
    method, memory = stored_method(learner)
    np.testing.assert_allclose(memory.values["logits"], method(memory.images), atol=1e-5)
