"""A user's own method or backbone is trained, seeded and saved as kcl's are."""

import random
import sys
from dataclasses import dataclass

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import kcl
from kcl.errors import Stopped
from kcl.methods.variables import all_variables, set_state
from tests.helpers import (
    Interrupt,
    assert_same_arrays,
    build_run,
    digits,
    last_checkpoint,
    stored_state,
    tiny_flags,
    train,
)
from tests.learner.conftest import named, small_network


def name_of(method):
    return f"{__name__}:{method.__name__}"


def taught(method, **options):
    learner = kcl.Learner.create("mlp", name_of(method), width=8, epochs=1, min_steps=0, **options)
    learner.learn(digits([0, 1], 16))
    return learner


class Plain(kcl.Method):
    def loss_terms(self, batch):
        assert batch.images.shape[1:] == (8, 8, 1)
        logits = self.training_logits(self.features(batch.images))
        losses = ops.sparse_categorical_crossentropy(batch.labels, logits, from_logits=True)
        return {"cross_entropy": ops.mean(losses)}


class Hoarder(Plain):
    """Holds state in every way that Keras tracks."""

    def build_parts(self):
        super().build_parts()
        self.counts = {"tasks": [self.add_weight((self.capacity,), "zeros", trainable=False)]}
        self.lazy = [keras.layers.Dense(3), keras.layers.Dropout(0.5)]
        self.later = keras.Sequential([keras.layers.Dense(2), keras.layers.BatchNormalization()])

    def loss_terms(self, batch):
        hidden = self.lazy[1](self.lazy[0](self.features(batch.images)), training=True)
        hidden = hidden if self.first_task else self.later(hidden, training=True)
        return super().loss_terms(batch) | {"size": ops.mean(ops.square(hidden - 1))}

    def end_task(self, stream):
        self.counts["tasks"][0].assign_add(self.learned)


def test_whatever_keras_tracks_is_trained_and_resumes_exactly(tiny, tmp_path):
    def flags(name):
        return tiny_flags(tiny, tmp_path / name, name_of(Hoarder), "--steps_per_call=1")

    initial = build_run(flags("unbroken")).checkpoint().arrays
    train(flags("unbroken"))
    with pytest.raises(Stopped):
        train(flags("broken"), Interrupt(12))
    train(flags("broken"))
    arrays = last_checkpoint(tmp_path / "unbroken").arrays
    assert_same_arrays(last_checkpoint(tmp_path / "broken").arrays, arrays)
    assert arrays["counts[tasks][0]"].tolist() == [4, 4, 3, 3, 2, 2, 1, 1]
    for name in ("lazy[0]/kernel", "later/0", "later/4"):
        assert (arrays[name] != initial[name]).any()


def test_it_is_saved_and_grows_along_the_class_axis(tmp_path):
    taught(Hoarder).save(tmp_path)
    learner = kcl.Learner.load(tmp_path, method=name_of(Hoarder))
    learner.learn(digits([2], 16))
    learner.save(tmp_path)
    assert np.load(max(tmp_path.rglob("state.npz")))["counts[tasks][0]"].tolist() == [2, 2, 1]


def test_a_learner_seeds_own_layers_without_the_hosts_generators(tmp_path, monkeypatch):
    for module in (random, np.random):
        monkeypatch.setattr(module, "seed", None)
    first, again = taught(Hoarder), taught(Hoarder)
    assert_same_arrays(stored_state(first), stored_state(again))
    first.save(tmp_path)
    assert kcl.Learner.load(tmp_path, method=name_of(Hoarder)).class_names == first.class_names


def test_the_seed_reaches_own_layers_and_not_the_hosts_generators(tiny, tmp_path):
    before = random.getstate(), np.random.get_state()[1].tobytes()
    first, again, other = (
        build_run(tiny_flags(tiny, tmp_path, name_of(Hoarder), f"--seed={seed}"))
        .checkpoint()
        .arrays
        for seed in (1, 1, 2)
    )
    assert_same_arrays(first, again)
    assert (first["lazy[0]/kernel"] != other["lazy[0]/kernel"]).all()
    assert (random.getstate(), np.random.get_state()[1].tobytes()) == before


def test_a_saved_array_of_another_shape_is_refused(tiny, tmp_path):
    run = build_run(tiny_flags(tiny, tmp_path, "finetune"))
    arrays = run.checkpoint().arrays
    arrays["head/kernel"] = arrays["head/kernel"][:, :-1]
    with pytest.raises(kcl.InputError, match=r"head/kernel has the shape \(8, 15\)"):
        set_state(run.method, all_variables(run.method), arrays)


@dataclass(frozen=True)
class SizedOptions(kcl.MethodOptions):
    slots: int = kcl.option(2, "The length of a variable.")


class Sized(Plain):
    options_class = SizedOptions

    def build_parts(self):
        super().build_parts()
        self.table = self.add_weight((self.options.slots,), "zeros", trainable=False)


def test_no_axis_but_that_of_the_classes_grows():
    with pytest.raises(kcl.InputError, match=r"table has the shape \(2,\) and not \(3,\)"):
        taught(Sized).learn(digits([2], 4), slots=3)


class Late(Plain):
    def begin_task(self, stream):
        super().begin_task(stream)
        self.layer.build((None, 2))

    def build_parts(self):
        super().build_parts()
        self.layer = keras.layers.Dense(2)


class Untracked(Plain):
    def build_parts(self):
        super().build_parts()
        self.raw = tf.Variable(0.0, trainable=False)


def test_a_variable_that_would_not_be_trained_or_saved_is_named(caplog):
    with pytest.raises(kcl.InputError, match="No optimizer holds the trainable layer/kernel"):
        taught(Late)
    taught(Untracked)
    assert "raw will not be saved" in caplog.text


class PlainReplay(Plain):
    options_class = kcl.ReplayOptions

    def loss_terms(self, batch):
        images, labels = batch.stream
        assert (images.shape.rank, labels.shape.rank) == (4, 1)
        return super().loss_terms(batch)


@pytest.mark.parametrize("method", [Plain, PlainReplay])
def test_batches_hold_pixels_under_a_frozen_backbone(method):
    assert taught(method, freeze_backbone=True).class_names == ["0", "1"]


@pytest.mark.parametrize("kind", ["kernel_regularizer", "activity_regularizer"])
def test_a_backbones_regularizers_join_the_loss(kind):
    sizes = []
    for strength in (0.0, 10.0):
        own = {kind: keras.regularizers.L2(strength), "kernel_initializer": "ones"}
        network = keras.Sequential([small_network(), keras.layers.Dense(5, **own)])
        learner = kcl.Learner.create(
            network, "lwf", input_range=(0, 1), freeze_backbone=False, learning_rate=0.02
        )
        learner.learn(named(range(2)), min_steps=40)
        sizes.append(np.linalg.norm(stored_state(learner)["weights/2"]))
    assert sizes[1] < 0.9 * sizes[0]


def test_an_untrained_backbone_is_not_silently_fine_tuned(caplog):
    network, options = small_network(), {"input_range": (0, 1), "freeze_backbone": False}
    kcl.Learner.create(network, **options)
    assert "learning_rate" in caplog.text
    caplog.clear()
    network.weights[1].assign(np.arange(48))
    kcl.Learner.create(network, **options)
    assert caplog.text == ""


def test_a_run_refuses_edited_code_but_not_a_new_comment(tiny, tmp_path, monkeypatch):
    code = "from kcl.methods.finetune import Finetune\nimport aid\nclass Mine(Finetune): pass\n"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(mine, aid):
        for name, text in (("mine", mine), ("aid", aid)):
            (tmp_path / f"{name}.py").write_text(text)
            sys.modules.pop(name, None)
        return train(tiny_flags(tiny, tmp_path / "run", "mine:Mine", "--tasks=1"))

    assert run(code, "WEIGHT = 1") == run(code + "# why", "WEIGHT  =  1")
    for edited in ((code + "X = 2", "WEIGHT = 1"), (code, "WEIGHT = 2")):
        with pytest.raises(kcl.InputError, match="the method has changed"):
            run(*edited)
