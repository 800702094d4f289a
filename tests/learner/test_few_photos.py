"""The default stays right, and says so truly, with few, uneven and very many photos."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import kcl
from kcl.classifiers.discriminant import with_random_layer
from kcl.classifiers.novelty import Novelty
from kcl.classifiers.numpy_heads import stored_head
from kcl.learner.fits import random_layer
from kcl.learner.learner import snapshot_of
from kcl.store.description import LAYER_SUMS
from kcl.store.versions import Store
from tests.learner.conftest import (
    assert_alike,
    assert_keras_export_predicts_alike,
    named,
    new_learner,
    taught,
)

TEST = named(range(6), 60, skip=100)


def test_the_mean_weighs_classes_alike_and_is_given_only_where_the_photos_allow():
    learner = taught(named([0], 80), named([1, 2], 4))
    scores = learner.evaluate()
    assert scores.accuracy == pytest.approx(np.mean([*scores.per_class.values()]))
    assert scores.accuracy != pytest.approx(scores.image_accuracy)
    low, high = scores.interval
    assert low < learner.evaluate(named(range(3), 60, skip=100)).accuracy < high
    two_each = taught(named(range(4), 2)).evaluate()
    assert (two_each.accuracy, len(two_each.too_few)) == (None, 4)
    assert taught(named([0, 1], 20), named([2], 1)).evaluate().accuracy is None


def test_bursts_count_as_the_few_scenes_that_they_are():
    def in_bursts(scenes):
        images, names = named(range(4), scenes)
        frames = np.concatenate([images ^ np.uint8(bit) for bit in (0, 1, 2)])
        return taught((frames, np.tile(names, 3))).evaluate()

    assert (in_bursts(2).accuracy, len(in_bursts(2).too_few)) == (None, 4)
    assert in_bursts(5).too_few == ()


def test_a_class_of_one_photo_hides_no_strangers_and_makes_no_suspects():
    strangers = named(range(4, 8), 40)[0]
    learner = taught(named(range(3), 60))
    caught = np.mean([each.unknown for each in learner.predict(strangers)])
    learner.learn(named([3], 1))
    assert np.mean([each.unknown for each in learner.predict(strangers)]) > caught - 0.1
    assert "three" not in {each.predicted for each in learner.learn(named([0], 90)).suspects}


def test_an_odd_lone_photo_gets_a_larger_allowance_than_an_ordinary_one():
    labels = np.r_[np.arange(300) % 3, 3, 4]
    features = 1 + np.eye(8)[labels] + np.random.default_rng(0).normal(0, 0.2, (302, 8))
    features[-1, 7] += 4
    *large, ordinary, odd = Novelty.none(5, 8).adding([(features, labels)]).allowances.offsets
    assert odd > 3 * ordinary > 30 * max(large)


def test_an_export_gives_the_same_novelty_beside_lone_photos(tmp_path):
    learner = taught(named(range(3), 60), named(range(3, 6), 1))
    learner.export(tmp_path / "out")
    images = TEST[0][::5]
    served = tf.saved_model.load(str(tmp_path / "out")).signatures["serving_default"](images=images)
    expected = [each.novelty for each in learner.predict(images)]
    assert served["novelty"].numpy() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("few", [1, 3])
def test_confident_labels_reach_their_precision_beside_small_classes(few):
    learner = taught(named(range(3), 100), named(range(3, 6), few))
    learner.set_thresholds(precision=0.9)
    pairs = zip(learner.predict(TEST[0]), TEST[1], strict=True)
    assert np.mean([each.label == name for each, name in pairs if each.confident]) > 0.85


def test_one_early_validation_image_does_not_speak_for_a_class_for_ever():
    learner = new_learner()
    learner.learn(named(range(3), 5), validation_fraction=0.2)
    assert learner.learn(named(range(3), 40, skip=5)).after.counts["zero"] == 45
    with pytest.raises(kcl.UpdateRejected, match="'zero' would lose"):
        learner.learn((named([0], 60, skip=60)[0], ["twin"] * 60), max_class_drop=10)


def test_a_trained_backbone_is_scored_on_photos_that_its_training_spared():
    learner = new_learner("discriminant", freeze_backbone=False, learning_rate=0.01, min_steps=60)
    scores = learner.learn(named(range(4), 40)).after
    assert (set(scores.counts.values()), set(learner.image_counts.values())) == ({8}, {40})
    assert (
        np.mean([each.unknown for each in learner.predict(named(range(4), 50, skip=50)[0])]) < 0.15
    )


def test_a_batch_of_wrong_labels_in_one_class_heads_the_suspects():
    images, labels = named([0, 1, 4], 50)
    labels[50:60] = "zero"
    first = {each.image for each in new_learner().learn((images, labels)).suspects[:15]}
    assert len(first & {f"image {row}" for row in range(50, 60)}) >= 8


def test_a_new_learner_sees_a_subject_at_the_side_of_a_wide_photo():
    images, labels = named(range(2), 12)
    learner = taught((np.pad(images, [(0, 0), (0, 0), (0, 16), (0, 0)]), labels))
    assert snapshot_of(learner).network["resize"] == "stretch"
    assert learner.evaluate().accuracy > 80


@pytest.fixture
def soon_with_a_layer(monkeypatch):
    monkeypatch.setattr(random_layer, "_FEWEST_ROWS", 100)


@pytest.mark.usefixtures("soon_with_a_layer")
def test_the_random_layer_follows_the_rows_alone_and_goes_into_exports(tmp_path):
    images, labels = named(range(4), 40)
    learner = taught((images[::2], labels[::2]), random_layer=64)
    assert not snapshot_of(learner).fit.classifier.uses_layer
    learner.learn((images, labels))
    learner.relabel(images[:2], "one")
    learner.save(tmp_path / "model")
    learner = kcl.Learner.load(tmp_path / "model")
    learner.remove(images[2:4])
    learner.relabel(images[4:5], "two")
    assert snapshot_of(learner).fit.classifier.uses_layer
    labels[:2], labels[4] = "one", "two"
    assert_alike(
        learner, taught((np.delete(images, [2, 3], 0), np.delete(labels, [2, 3])), random_layer=64)
    )
    assert_keras_export_predicts_alike(learner, tmp_path)

    learner.save(tmp_path / "model")
    version = Store(tmp_path / "model").version()
    logits = stored_head("discriminant", version.description.options, version.arrays())(
        learner.embed(images[:9])
    )
    scores = softmax(logits * version.description.sharpness, axis=1).max(axis=1)
    assert scores == pytest.approx([each.score for each in learner.predict(images[:9])], abs=1e-4)


@pytest.mark.usefixtures("soon_with_a_layer")
def test_a_loaded_learner_passes_only_new_rows_through_the_random_layer(tmp_path, monkeypatch):
    learner = taught(named(range(4), 40), random_layer=64)
    learner.save(tmp_path / "model")
    learner.learn(named([5], 5))
    learner.save(tmp_path / "model")
    Store(tmp_path / "model").roll_back()

    passed = []

    def counting(features, outputs):
        passed.append(len(features))
        return with_random_layer(features, outputs)

    monkeypatch.setattr(random_layer, "with_random_layer", counting)
    learner = kcl.Learner.load(tmp_path / "model")
    learner.learn(named([4], 5))
    assert sum(passed) == 5
    assert_alike(learner, taught(named(range(4), 40), named([4], 5), random_layer=64))


@pytest.mark.usefixtures("soon_with_a_layer")
def test_the_stored_sums_of_the_layer_keep_nothing_of_a_forgotten_class(tmp_path):
    learner = taught(named(range(4), 40), named([4], 5), random_layer=64)
    learner.forget("four")
    learner.save(tmp_path / "model")
    stored = Store(tmp_path / "model").version().arrays(LAYER_SUMS)
    assert stored["sums"].any(axis=1).tolist() == [True] * 4 + [False]


def test_a_correction_searches_only_the_classes_that_it_touches():
    images, labels = named(range(6), 30)
    learner = taught((images, labels))
    before = snapshot_of(learner).fit.memo.relatives
    learner.relabel(images[:1], "one")
    after = snapshot_of(learner).fit.memo.relatives
    assert sum(after[label] is not before[label] for label in before) == 2
