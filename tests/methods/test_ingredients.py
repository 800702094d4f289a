"""Options that several methods can take, and ER-MKD, which is built on one of them."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import rel_entr, softmax

import kcl
from kcl.learner.learner import snapshot_of
from tests.helpers import begin, first_batch, flat_weights, stored_method, tiny_flags
from tests.learner.conftest import named, new_learner
from tests.methods.test_contract import BUDGET, check_contract


def test_averaged_weights_predict_and_leave_the_training_as_it_was(after_tasks, own_backbone):
    plain, _ = after_tasks("ccl_fp", 0, *own_backbone())
    averaged, _ = after_tasks("ccl_fp", 0, *own_backbone(), "--weight_averaging=0.25")
    steps, expected = 0, [0] * len(plain.method.backbone.weights)
    for task in range(2):
        stream = plain.stream(plain.stages[task])
        for run in (plain, averaged):
            begin(run.method, stream)
        for batch in stream.batches().take(3):
            for run in (plain, averaged):
                run.method.train_step(batch)
            np.testing.assert_array_equal(flat_weights(averaged.method), flat_weights(plain.method))
            rate = max(0.25, 1 / (steps := steps + 1))
            pairs = zip(expected, plain.method.backbone.get_weights(), strict=True)
            expected = [(1 - rate) * average + rate * weight for average, weight in pairs]
        averaged.method.prepare_prediction(stream)
        for weight, average in zip(averaged.method.backbone.weights, expected, strict=True):
            np.testing.assert_allclose(weight, average, atol=1e-6)


@pytest.mark.exhaustive
def test_the_options_together_keep_the_contract(tiny, own_backbone, tmp_path):
    more = ("--weight_averaging=0.1", "--classifier=class_means", "--mask_absent_classes")
    flags = (*own_backbone(), *BUDGET, *more)
    check_contract(lambda folder: tiny_flags(tiny, folder, "er", *flags), tmp_path)


@pytest.mark.parametrize("method", ["napa_vq", "pass"])
def test_the_covariance_classifier_is_fecams_on_the_methods_own_features(method, tmp_path):
    own = {"method": method, "classifier": "covariance", "min_steps": 2}
    fecams = {"method": "fecam", "covariance": "per_class", "feature_power": 1.0}
    images, logits = named(range(4), 3)[0], []
    for options in (own, fecams):
        learner = new_learner(**options, freeze_backbone=True)
        learner.learn(named(range(2)))
        learner.save(tmp_path / options["method"])
        learner = kcl.Learner.load(tmp_path / options["method"])
        learner.learn(named([2, 3]))
        logits.append(
            snapshot_of(learner).model.logits(learner.embed(images))
        )  # only fecam is calibrated
    np.testing.assert_allclose(*logits, rtol=1e-3)  # its catalogue holds features in float16


@pytest.mark.exhaustive
def test_the_covariance_classifier_keeps_the_contract(tiny, tmp_path):
    flags = (*BUDGET, "--classifier=covariance")
    check_contract(lambda folder: tiny_flags(tiny, folder, "napa_vq", *flags), tmp_path)


def test_a_saved_learner_goes_on_from_its_trained_weights_as_it_grows(tmp_path):
    kept = []
    for rate in (0, 0.1):
        learner = new_learner("er", weight_averaging=rate, min_steps=10)
        learner.learn(named(range(2)))
        learner.save(tmp_path / str(rate))
        learner = kcl.Learner.load(tmp_path / str(rate))
        learner.learn(named([2]))
        kept.append(stored_method(learner)[0])
    assert (flat_weights(kept[0]) != flat_weights(kept[1])).any()
    kept[1].weight_average.swap_out()
    np.testing.assert_array_equal(*map(flat_weights, kept))


def test_masking_shields_absent_known_classes_from_new_images_alone(after_tasks):
    run, stream = after_tasks("er", 1, "--mask_absent_classes")
    batch, logits = first_batch(run, stream), tf.zeros([20, 8])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = run.method.joined_loss(logits, batch)
    untouched = tape.gradient(loss, logits).numpy() == 0
    assert untouched[:10, :2].all()
    assert untouched.sum() == 20


def test_er_mkd_learns_from_its_trailing_weights_and_predicts_halfway(after_tasks):
    run, stream = after_tasks("er_mkd", 1, "--learning_rate=0.02", "--weight_averaging=0.1")
    method, predicting = run.method, flat_weights(run.method)
    batch = first_batch(run, stream)
    student, logits = flat_weights(method), method.logits(batch.images)
    loss = float(method.loss_terms(batch)["distillation"])
    for weight, average in method.weight_average.pairs():
        weight.assign(average.value)
    np.testing.assert_allclose(predicting, (student + flat_weights(method)) / 2, atol=1e-6)
    divergence = rel_entr(softmax(method.logits(batch.images) / 4, 1), softmax(logits / 4, 1))
    assert loss == pytest.approx(5.5 * 16 * divergence.sum(1).mean(), rel=1e-2)
    assert loss > 0.01
