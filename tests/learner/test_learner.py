import errno
import unicodedata

import keras
import numpy as np
import pytest
import tensorflow as tf

import kcl
from kcl.learner.storage.files import read_snapshot
from kcl.options.registry import METHODS
from kcl.store.versions import Store
from tests.helpers import assert_same_arrays, case, stored_method, stored_state, write_folder
from tests.learner.conftest import (
    NAMES,
    assert_keras_export_predicts_alike,
    files_in,
    named,
    new_learner,
    small_network,
)

TEST = named(range(5), 20, "test")


def labels(learner, images=TEST[0]):
    return [prediction.label for prediction in learner.predict(images)]


TYPICAL = ("ccl_fp_plus", "napa_vq", "ridge", "icarl")
BY_ONE_CLASS = [name for name in METHODS if name != "l2p"]  # which refuses that


@pytest.mark.parametrize("method", [case(name, typical=name in TYPICAL) for name in BY_ONE_CLASS])
def test_every_method_learns_three_classes_and_then_one_and_exports(method, outside, tmp_path):
    options = {"input_range": (0, 1), "min_steps": 200, "learning_rate": 0.02} | {
        "ranpac": {"projection_width": 64},
        "anacp": {"projection_width": 64},
        "muc": {"outside_dataset": outside},
        "abd": {"generator_width": 8, "generator_steps": 20},
    }.get(method, {})
    norm = [keras.layers.BatchNormalization()] if method == "abd" else []
    learner = kcl.Learner.create(keras.Sequential([small_network(), *norm]), method, **options)
    learner.learn(named(range(3)))
    report = learner.learn(named([4], 7), eval_data=TEST)
    assert learner.class_names == ["one", "two", "zero", "four"]
    assert report.before.mean_over(report.old_classes) > 75
    assert report.new_accuracy > 30
    assert learner.stored_images == (67 if hasattr(METHODS[method].options, "buffer_size") else 0)
    learner.forget("two")
    assert_keras_export_predicts_alike(learner, tmp_path)


def test_ids_do_not_move_when_new_names_sort_first(tmp_path):
    learner = new_learner()
    learner.learn(write_folder(tmp_path / "a", named(range(5), 2)[0], np.repeat([*"vwxyz"], 2)))
    learner.learn(write_folder(tmp_path / "b", named(range(5, 8), 2)[0], np.repeat([*"abc"], 2)))
    assert learner.class_names == [*"vwxyzabc"]


def test_an_update_may_mix_known_and_new_classes(learner):
    more = tf.data.Dataset.from_tensor_slices(named([2, 3], skip=30)).batch(7)
    report = learner.learn(more, eval_data=TEST)
    assert (report.new_classes, report.known_classes) == (("three",), ("two",))
    assert stored_state(learner)["novelty/counts"].tolist() == [21, 41, 21, 20]
    assert set(report.before.per_class) == {"zero", "one", "two"}
    assert report.after.counts == {"zero": 29, "one": 29, "two": 29, "three": 20}


def test_more_images_of_a_known_class_move_its_prototype_and_not_its_vector():
    learner = new_learner("napa_vq", min_steps=10)
    learner.learn(named(range(2)))
    before = stored_state(learner)
    learner.learn(named([0], skip=20))
    after, zero = stored_state(learner), learner.class_names.index("zero")
    np.testing.assert_array_equal(after["head/vectors"], before["head/vectors"])
    mean = stored_method(learner)[0].embed_now(named([0], 40)[0]).mean(axis=0)
    np.testing.assert_allclose(after["prototypes/means"][zero], mean, atol=1e-5)


def test_new_coding_vectors_start_at_their_class_means():
    learner = new_learner(
        "napa_vq", min_steps=1, coding_learning_rate=1e-9, base_coding_learning_rate=1e-9
    )
    for classes in ([0, 1], [2]):
        learner.learn(named(classes))
    state = stored_state(learner)
    np.testing.assert_allclose(state["head/vectors"], state["prototypes/means"], atol=1e-5)


@pytest.mark.parametrize("method", ["er", "napa_vq", "fecam"])
def test_room_for_more_classes_changes_no_prediction(method, tmp_path):
    learner = new_learner(method, min_steps=10)
    learner.learn(named(range(2)))
    before = learner.predict(TEST[0], top_k=9)
    learner.save(tmp_path)
    state = read_snapshot(Store(tmp_path).version(), METHODS[method]).model
    grown = (
        state.copy(["a", "b"], state.options, "float32", own_backbone=False).method(TEST[0]).numpy()
    )
    assert [learner.class_names[i] for i in grown.argmax(1)] == [p.label for p in before]
    assert all(sum(score for _, score in p.top) == pytest.approx(1) for p in before)


def test_names_have_one_spelling(learner):
    learner.rename("one", unicodedata.normalize("NFD", "uné"))
    assert learner.learn((TEST[0][:2], ["uné"] * 2), dry_run=True).known_classes == ("uné",)
    for name in ("Two", "two "):
        with pytest.raises(kcl.InputError, match="only in case or outer spaces"):
            learner.learn((TEST[0][:1], [name]))
        with pytest.raises(kcl.InputError, match="only in case or outer spaces"):
            learner.rename("zero", name)
    with pytest.raises(kcl.InputError, match="already"):
        learner.rename("zero", "two")
    assert set(labels(learner)) == {"zero", "uné", "two"}


@pytest.mark.parametrize("method", ["er", "napa_vq", "fecam"])
def test_forget_removes_a_class_from_every_stored_version(method, tmp_path):
    learner = new_learner(method, min_steps=10)
    learner.learn(named(range(3)), validation_fraction=0.2)
    learner.save(tmp_path)
    learner.forget("one")
    learner.save(tmp_path)
    stored = b"".join(files_in(tmp_path).values())
    assert not any(image.tobytes() in stored for image in named([1])[0])
    assert any(image.tobytes() in stored for image in named([0])[0]) == (method == "er")

    learner = kcl.Learner.load(tmp_path)
    assert "one" not in labels(learner) + list(learner.evaluate().per_class)
    assert learner.learn(named([1, 3])).new_classes == ("one", "three")
    assert learner.history[-1]["ids"] == [3, 4]  # a forgotten class's id is never used again


def test_a_retried_job_does_not_learn_twice(learner):
    learner.learn(named([3]))
    before = stored_state(learner)
    assert learner.learn(named([3])).already_learned
    assert_same_arrays(stored_state(learner), before)
    assert len(learner.history) == 2


def test_a_rejected_update_leaves_a_trained_backbone_as_it_was():
    learner = new_learner("finetune", freeze_backbone=False, learning_rate=0.01, min_steps=50)
    learner.learn(named(range(3)))
    before = stored_state(learner)
    with pytest.raises(kcl.UpdateRejected) as rejected:
        learner.learn(named([3, 4]), eval_data=TEST, max_forgetting=5)
    assert rejected.value.report.forgetting > 5
    assert_same_arrays(stored_state(learner), before)
    assert len(learner.class_names) == 3


def test_held_out_features_check_the_limit_without_old_images(learner):
    report = learner.learn(named([3]), max_forgetting=50)
    assert report.before.counts == {"zero": 9, "one": 9, "two": 9}
    assert report.forgetting is not None
    assert learner.learn(named([4]), max_forgetting=50).before.counts["three"] == 20


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"drop_short_batch": True}, "too few for one full batch"),
        ({"epochs": 0}, "at least 1"),
        ({"rotation_labels": True}, "cannot change"),
        ({"buffer_size": 5}, "does not apply to napa_vq"),
        ({"epoch": 5}, "Did you mean epochs"),
        ({"width": 5}, "when a learner is created"),
    ],
)
def test_an_update_that_cannot_work_is_refused(options, expected):
    learner = new_learner("napa_vq")
    with pytest.raises(kcl.InputError, match=expected):
        learner.learn(named([0], 3), **options)
    assert learner.class_names == []


def test_the_previous_version_stays_and_a_stale_learner_cannot_overwrite(learner, tmp_path):
    learner.save(tmp_path)
    stale = kcl.Learner.load(tmp_path)
    for digit in (3, 4):
        learner.learn(named([digit]))
        learner.save(tmp_path)
    with pytest.raises(kcl.InputError, match="did not start from"):
        stale.save(tmp_path)
    assert len(list((tmp_path / "versions").iterdir())) == 3
    kcl.Learner.load(tmp_path, previous=True).save(tmp_path)
    assert kcl.Learner.load(tmp_path).class_names[3:] == ["three"]


def test_a_failed_save_leaves_the_folder_as_it_was(learner, tmp_path, monkeypatch):
    learner.save(tmp_path)
    before = files_in(tmp_path)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(RuntimeError, match="No space left"):
        learner.save(tmp_path)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("name", ["state.npz", "*.keras", "learner.json"])
def test_a_truncated_file_is_named(name, learner, tmp_path):
    learner.save(tmp_path)
    path = next(tmp_path.rglob(name))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(kcl.InputError, match=path.name):
        kcl.Learner.load(tmp_path)


class Doubled(keras.layers.Layer):
    def call(self, inputs):
        return 2 * inputs


def test_code_for_custom_layers_comes_from_the_caller(tmp_path):
    network, own = keras.Sequential([small_network(), Doubled()]), {"Doubled": Doubled}
    learner = kcl.Learner.create(network, input_range=(0, 1), custom_objects=own)
    learner.learn(named(range(2)))
    learner.save(tmp_path)
    assert network.trainable
    with pytest.raises(kcl.InputError, match="Doubled"):
        kcl.Learner.load(tmp_path)
    assert labels(kcl.Learner.load(tmp_path, custom_objects=own)) == labels(learner)


def test_a_backbone_that_would_not_load_again_is_refused_before_training():
    network = keras.Sequential([small_network(), keras.layers.Lambda(lambda x: x)])
    with pytest.raises(kcl.InputError, match="Lambda"):
        kcl.Learner.create(network, input_range=(0, 1)).learn(named([0]))


def test_a_file_never_names_the_method_to_import(tmp_path):
    own = "kcl.methods.finetune:Finetune"
    learner = new_learner(own, min_steps=1)
    learner.learn(named(range(2)))
    learner.save(tmp_path)
    with pytest.raises(kcl.InputError, match="If you trust that code"):
        kcl.Learner.load(tmp_path)
    assert labels(kcl.Learner.load(tmp_path, method=own)) == labels(learner)


def test_the_range_that_a_backbone_takes_is_stated_and_applied():
    with pytest.raises(kcl.InputError, match="input_range"):
        kcl.Learner.create(small_network())
    learner = new_learner(input_range=(-1, 1))
    learner.learn(named([0]))
    expected = small_network()(TEST[0] / 127.5 - 1)
    np.testing.assert_allclose(stored_method(learner)[0].embed_now(TEST[0]), expected, atol=1e-5)


@pytest.mark.parametrize(("outputs", "activation"), [(3, "softmax"), (1, "sigmoid")])
def test_adopt_keeps_the_class_order_and_measures_agreement(outputs, activation, tmp_path):
    classes = range(max(outputs, 2))
    keras.utils.set_random_seed(0)
    model = small_network()
    model.add(keras.layers.Dense(outputs, activation))
    loss = "binary_crossentropy" if outputs == 1 else "sparse_categorical_crossentropy"
    model.compile(keras.optimizers.Adam(0.02), loss, jit_compile=False)
    model.fit(named(classes, 100)[0] / 255, np.repeat(classes, 100), epochs=3, verbose=0)
    model.save(tmp_path / "model.keras")

    judged, names = named(classes, 50, "test"), NAMES[classes].tolist()
    learner = kcl.Learner.adopt(
        tmp_path / "model.keras", names, named(classes, 10), input_range=(0, 1), eval_data=judged
    )
    assert learner.class_names == names
    theirs = model(judged[0] / 255).numpy()
    theirs = NAMES[(theirs[:, 0] > 0.5).astype(int) if outputs == 1 else theirs.argmax(1)]
    assert learner.agreement == pytest.approx(100 * np.mean(theirs == labels(learner, judged[0])))
    assert learner.agreement > 85
    with pytest.raises(kcl.InputError, match="no examples of 'one'"):
        kcl.Learner.adopt(model, names, named([0]), input_range=(0, 1))


@pytest.mark.parametrize(
    "ending",
    [
        lambda: [keras.layers.Activation("sigmoid"), keras.layers.Dropout(0.1)],
        lambda: [keras.Sequential([keras.layers.Activation("sigmoid")]), keras.layers.Flatten()],
        lambda: [keras.layers.Identity()],
    ],
)
def test_adopt_finds_a_sigmoid_that_other_layers_follow(ending):
    images, names = named(range(2), 10)
    features = small_network()(images / 255).numpy()
    direction = features[10:].mean(axis=0) - features[:10].mean(axis=0)
    weights = [0.1 * direction[:, None], [-0.1 * features.mean(axis=0) @ direction]]
    model = keras.Sequential([small_network(), last := keras.layers.Dense(1), *ending()])
    last.set_weights([np.array(each) for each in weights])
    learner = kcl.Learner.adopt(model, ["zero", "one"], (images, names), input_range=(0, 1))
    assert learner.agreement == 100


def test_napa_vq_from_scratch_learns_later_classes_and_keeps_the_first():
    learner = kcl.Learner.create("mlp", "napa_vq")
    for classes in ([0, 1], [2, 3], [4, 5]):
        learner.learn(named(classes, 130))
    scores = learner.evaluate(named(range(6), 100, "test"))
    assert min(scores.mean_over(NAMES[:2]), scores.mean_over(NAMES[2:])) > 80
