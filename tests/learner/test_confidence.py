"""The default method, novelty and calibration."""

import json

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import kcl
from kcl.classifiers.class_means import unit_length
from kcl.classifiers.novelty import Novelty
from kcl.learner.calibration import calibration_error, fit_sharpness
from tests.helpers import ROOT
from tests.learner.conftest import named, new_learner


def method_of(learner, folder):
    learner.save(folder)
    return json.loads(next(folder.rglob("learner.json")).read_text())["method"]


def test_a_frozen_backbone_gets_ridge_and_fecams_options_need_fecam(learner, tmp_path):
    assert method_of(learner, tmp_path) == "ridge"
    with pytest.raises(kcl.InputError, match=r"does not apply to ridge.*has it: fecam"):
        new_learner(covariance="per_class")
    with pytest.raises(kcl.InputError, match=r"does not apply to ridge.*has it: fecam"):
        learner.learn(named([3]), shrinkage=2.0)


def test_more_images_of_some_classes_do_not_make_the_default_worse():
    learner, test = new_learner(), named(range(8), 40, "test")
    learner.learn(named(range(8), 4))
    few = learner.evaluate(test).accuracy
    learner.learn(named(range(0, 8, 2), 100, skip=4))
    assert learner.evaluate(test).accuracy >= few


@pytest.mark.parametrize("validation_fraction", [0, 0.3])
def test_strangers_are_more_novel_and_few_known_images_are_unknown(validation_fraction):
    learner = new_learner()
    for classes in ([0, 1], [2, 3]):
        learner.learn(named(classes, 150), validation_fraction=validation_fraction)
    known, strangers = (learner.predict(named(c, 50, skip=150)[0]) for c in (range(4), range(4, 8)))
    assert roc_auc_score([0] * 200 + [1] * 200, [p.novelty for p in known + strangers]) > 0.75
    assert np.mean([p.unknown for p in known]) < 0.12 < np.mean([p.unknown for p in strangers])
    assert all(p.unknown == (p.novelty > 0.95) for p in known + strangers)


def test_leaving_an_image_out_equals_never_learning_it():
    labels = np.arange(300) % 3
    features = (np.random.default_rng(0).normal(size=(300, 5)) + np.eye(5)[labels]).astype(
        "float32"
    )
    whole, rest = (Novelty.none(5).including([(features[n:], labels[n:])], 3) for n in (0, 1))
    [left_out] = whole.referred_to(features[:0], [(features[:1], labels[:1])]).reference
    assert left_out == pytest.approx(float(rest.remoteness(7 * features[:1])[0]), 1e-3)
    assert left_out > 1.01 * whole.remoteness(unit_length(features[:1]))[0]


def test_novelty_is_none_without_current_statistics(tmp_path):
    trained, single = kcl.Learner.create("mlp", "finetune", width=4, min_steps=0), new_learner()
    trained.learn(named(range(2), 5))
    single.learn(named(range(2), 1))
    earlier = kcl.Learner.load(ROOT / "tests/stored/v1/learners/fecam_shared")
    earlier.learn(named([5], 30))
    for learner in (trained, single, earlier):
        [prediction] = learner.predict(named([0], 1)[0])
        assert (prediction.novelty, prediction.unknown) == (None, None)


def test_a_saved_learner_and_its_export_give_the_same_after_forgetting(learner, tmp_path):
    learner.forget("one")
    learner.save(tmp_path / "state")
    learner.export(tmp_path / "serving")
    images = named(range(8), 2, "test")[0]
    expected = learner.predict(images)
    assert kcl.Learner.load(tmp_path / "state").predict(images) == expected
    served = tf.saved_model.load(str(tmp_path / "serving")).signatures["serving_default"](
        images=images
    )
    for name in ("score", "novelty", "unknown"):
        np.testing.assert_allclose(served[name], [getattr(p, name) for p in expected], atol=1e-4)
    assert len({p.novelty for p in expected}) > 3


def test_the_fitted_sharpness_undoes_a_wrong_scale():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(4000, 4))
    labels = np.array([random.choice(4, p=p) for p in softmax(logits, axis=1)])
    assert fit_sharpness(logits / 30, labels) == pytest.approx(30, 0.07)
    assert calibration_error(logits, labels) < 0.03 < calibration_error(logits / 3, labels)
    assert softmax(fit_sharpness(np.eye(2), np.arange(2)) * np.eye(2)[0])[0] == pytest.approx(
        0.75, 1e-3
    )


def test_with_validation_data_scores_match_accuracy_and_labels_stay():
    learner, (images, names) = new_learner("simplecil"), named(range(8), 40, skip=100)
    assert learner.learn(named(range(8), 20)).calibration_error is None
    report = learner.learn(named([0], 1, skip=20), eval_data=named(range(8), 40, skip=30))
    assert 0 < report.calibration_error < 0.1
    predictions = learner.predict(images)
    accuracy = np.mean([p.label == name for p, name in zip(predictions, names, strict=True)])
    assert np.mean([p.score for p in predictions]) == pytest.approx(accuracy, abs=0.07)


def test_validation_images_of_new_classes_alone_do_not_calibrate():
    learner = new_learner()
    learner.learn(named(range(2)))
    assert learner.learn(named([2, 3]), validation_fraction=0.3).calibration_error is None
