"""The default method, novelty and calibration."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import kcl
from kcl.learner.scoring.temperature import RankedLogits, fit_sharpness
from kcl.prediction.calibration import Calibration
from tests.helpers import ROOT
from tests.learner.conftest import assert_alike, named, new_learner, taught


def method_of(learner, folder):
    learner.save(folder)
    return json.loads(next(folder.rglob("learner.json")).read_text())["method"]


def test_a_frozen_backbone_gets_the_discriminant_and_fecams_options_need_fecam(learner, tmp_path):
    assert method_of(learner, tmp_path) == "discriminant"
    with pytest.raises(kcl.InputError, match=r"does not apply to discriminant.*has it: fecam"):
        new_learner(covariance="per_class")
    with pytest.raises(kcl.InputError, match=r"does not apply to discriminant.*has it: fecam"):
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
    learner.set_thresholds(false_alarms=0.3, precision=1.0)
    learner.forget("one")
    learner.save(tmp_path / "state")
    record = learner.export(tmp_path / "serving")
    images = named(range(8), 2, "test")[0]
    expected = learner.predict(images)
    assert kcl.Learner.load(tmp_path / "state").predict(images) == expected
    served = tf.saved_model.load(str(tmp_path / "serving")).signatures["serving_default"](
        images=images
    )
    for name in ("score", "novelty", "unknown", "confident"):
        np.testing.assert_allclose(served[name], [getattr(p, name) for p in expected], atol=1e-4)
    assert len({p.novelty for p in expected}) > 3
    assert [p.unknown for p in expected] == [p.novelty > record["unknown_above"] for p in expected]
    assert [p.confident for p in expected] == [
        p.score >= record["confident_from"] for p in expected
    ]


def test_the_thresholds_give_what_was_asked_and_follow_each_change():
    learner, (images, names) = taught(named(range(4), 80)), named(range(8), 70, skip=80)
    assert learner.predict(images[:1])[0].confident is None
    learner.set_thresholds(precision=0.97)
    learner.set_thresholds(false_alarms=0.2)
    learner.learn(named(range(4, 8), 80))
    predictions = learner.predict(images)
    hits = np.array([p.label for p in predictions]) == names
    confident = np.array([p.confident for p in predictions])
    assert hits.mean() < 0.9 < 0.94 < hits[confident].mean()
    assert confident.mean() > 0.4
    assert np.mean([p.unknown for p in predictions]) == pytest.approx(0.2, abs=0.06)
    learner.set_thresholds(precision=None)
    assert learner.predict(images[:1])[0].confident is None
    with pytest.raises(kcl.InputError, match="false_alarms"):
        learner.set_thresholds(false_alarms=5)
    with pytest.raises(kcl.InputError, match="needs calibrated scores"):
        taught(named([0], 4)).set_thresholds(precision=0.9)


def test_a_precision_is_cut_between_scores_and_may_be_out_of_reach():
    calibration = Calibration(
        1.0, np.array([0.9, 0.8, 0.8, 0.5]), np.array([1, 1, 0, 1], bool), np.ones(4)
    )
    assert [calibration.least_score(each) for each in (1.0, 0.75)] == [0.9, 0.5]
    assert replace(calibration, hits=~calibration.hits).least_score(0.5) > 1


@pytest.mark.parametrize("classes", [4, 500])
def test_the_fitted_sharpness_undoes_a_wrong_scale(classes):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(4000, classes))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    ranked = RankedLogits.of(logits / 30, labels)
    assert ranked.means.shape[1] <= 64
    assert fit_sharpness(ranked, labels) == pytest.approx(30, 0.07)
    np.testing.assert_allclose(ranked.scores(30), softmax(logits, axis=1).max(axis=1), rtol=0.01)
    right, wrong = (
        Calibration(s, ranked.scores(s), ranked.right == 0, np.ones(4000)).error for s in (30, 10)
    )
    assert right < 0.03 < wrong


def test_two_right_labels_do_not_make_a_learner_certain():
    ranked = RankedLogits.of(np.eye(2), np.arange(2))
    assert ranked.scores(fit_sharpness(ranked, np.arange(2))) == pytest.approx([0.75] * 2, 1e-3)


@pytest.mark.parametrize("method", ["discriminant", "simplecil"])
def test_without_validation_data_scores_match_accuracy(method):
    learner, (images, names) = new_learner(method), named(range(8), 40, skip=100)
    learner.learn(named(range(4), 40))
    assert 0 < learner.learn(named(range(4, 8), 40)).calibration_error < 0.1
    predictions = learner.predict(images)
    accuracy = np.mean([p.label == name for p, name in zip(predictions, names, strict=True)])
    assert np.mean([p.score for p in predictions]) == pytest.approx(accuracy, abs=0.07)


def test_eval_data_scores_an_update_and_leaves_no_trace(caplog):
    learner = new_learner()
    report = learner.learn(named(range(3)), eval_data=named([0, 1, 5], 7, "test"))
    assert report.after.counts == {"zero": 7, "one": 7, "two": 20}
    assert (report.after.unscored, "'five'" in caplog.text) == ({"five": 7}, True)
    assert_alike(learner, taught(named(range(3))))
