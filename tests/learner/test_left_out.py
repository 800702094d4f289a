"""No score counts a learned image as unseen."""

from dataclasses import astuple

import numpy as np
import pytest

import kcl
from kcl.classifiers.discriminant import Discriminant
from kcl.classifiers.novelty import Novelty
from kcl.classifiers.numpy_heads import RIDGE_SCALE
from kcl.classifiers.ridge_readout import LeftOutRidge, ridge_weights
from kcl.classifiers.statistics import Statistics, unit_length
from kcl.classifiers.whitening import Groups, Whitening
from kcl.learner.scoring import assessment
from tests.helpers import case
from tests.learner.conftest import KINDS, named, new_learner, taught

RANDOM = np.random.default_rng(0)
LABELS = np.arange(300) % 3
FEATURES = (RANDOM.normal(size=(300, 5)) + np.eye(5)[LABELS]).astype(np.float32)
GROUPS = np.array([[0, 3, 6], [1, 4, 7]])  # each begins with the image that is scored


def without(rows):
    return np.delete(FEATURES, rows, axis=0), np.delete(LABELS, rows)


def groups_of(features):
    return Groups(features[GROUPS], np.ones(GROUPS.shape), LABELS[GROUPS[:, 0]])


@pytest.mark.parametrize("balanced", [False, True])
def test_the_formula_for_ridge_equals_solving_without_the_rows(balanced):
    whole = LeftOutRidge(Statistics.of(FEATURES, LABELS, 3), 2.0, balanced)
    for found, rows in zip(whole.logits(groups_of(FEATURES)), GROUPS, strict=True):
        rest = Statistics.of(*without(rows), 3)
        if balanced:  # the mass of each class stays that of all rows
            rest = Statistics(np.full(3, 100.0), rest.means, rest.scatter)
        expected = RIDGE_SCALE * FEATURES[rows[0]] @ ridge_weights(rest, 2.0, False).T
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_formula_for_the_discriminant_equals_solving_without_the_rows():
    def solved(features, labels):
        return Discriminant(Whitening.of(*astuple(Statistics.of(features, labels, 3)), 2.0), 10.0)

    for found, rows in zip(
        solved(FEATURES, LABELS).left_out(groups_of(FEATURES)), GROUPS, strict=True
    ):
        kernel, bias = solved(*without(rows)).weights()
        np.testing.assert_allclose(found, kernel @ FEATURES[rows[0]] + bias, atol=1e-5)


def test_the_formula_for_novelty_equals_never_learning_the_rows(monkeypatch):
    monkeypatch.setattr(Novelty, "_penalty", 0.7)  # both stay those of all rows
    monkeypatch.setattr(Novelty, "_usual_distance", 0.017)
    labels = LABELS.copy()
    labels[[0, 3, 6, 9]] = 3  # a class of which the first group leaves a single row
    whole = Novelty.none(4, 5).adding([(FEATURES, labels)])
    groups = groups_of(unit_length(FEATURES))._replace(columns=labels[GROUPS[:, 0]])
    expected = [
        Novelty.none(4, 5)
        .adding([(np.delete(FEATURES, rows, axis=0), np.delete(labels, rows))])
        .remoteness(FEATURES[rows[:1]])[0]
        for rows in GROUPS
    ]
    np.testing.assert_allclose(whole.left_out(groups), expected, rtol=1e-5)
    assert not np.allclose(expected, whole.remoteness(FEATURES[GROUPS[:, 0]]), rtol=1e-2)


def noise(copies=1, count=40):
    """These say nothing of their four classes. A copy differs by a few levels."""
    random = np.random.default_rng(1)
    images = np.tile(random.integers(8, 248, (count, 8, 8, 1)), (copies, 1, 1, 1))
    images += random.integers(-8, 8, images.shape)
    return images.astype(np.uint8), np.arange(len(images)) % 4


@pytest.mark.parametrize(
    "kind", [case(kind, typical=kind in ("default", "fecam")) for kind in KINDS]
)
def test_noise_scores_near_chance_however_many_near_copies_it_has(kind):
    learner, (images, labels) = new_learner(**KINDS[kind]), noise(copies=3)
    report = learner.learn((images, labels))
    assert np.mean([int(each.label) for each in learner.predict(images)] == labels) > 0.6
    assert sum(report.after.counts.values()) == 120
    assert report.after.accuracy < 45
    assert learner.evaluate((images, labels)).accuracy == report.after.accuracy
    assert learner.evaluate((images ^ 1, labels)).accuracy < 45
    assert {frozenset(group) for group in report.duplicates} == {
        frozenset(f"image {row + 40 * copy}" for copy in range(3)) for row in range(40)
    }


@pytest.mark.parametrize("options", [{}, {"method": "finetune", "freeze_backbone": False}])
def test_near_copies_lie_on_one_side_of_a_validation_split(options):
    learner, (images, labels) = new_learner(min_steps=0, **options), noise(copies=3)
    report = learner.learn((images, labels), validation_fraction=0.3)
    assert report.after.counts == dict.fromkeys("0123", 9)
    wrong = [int(each.image.split()[1]) % 40 for each in report.after.mistakes]
    assert np.median(np.bincount(wrong)[wrong]) == 3


@pytest.mark.parametrize("scenes", [2, 3, 10])
def test_what_counts_as_a_near_copy_does_not_depend_on_the_scenes_of_a_class(scenes):
    images, labels = noise(copies=6, count=4 * scenes)
    report = new_learner().learn((images, labels))
    assert [len(group) for group in report.duplicates] == [6] * 4 * scenes
    assert report.after.scenes == pytest.approx(dict.fromkeys("0123", scenes))
    assert report.after.image_accuracy < 60
    assert (report.after.accuracy is None) == (scenes == 2)


def test_a_class_that_is_one_burst_is_counted_and_cannot_pass_a_guard(learner):
    burst = (
        named([4], 1)[0]
        + np.arange(4, dtype=np.uint8)[:, None, None, None] * np.eye(8, dtype=np.uint8)[..., None]
    )
    with pytest.raises(kcl.InputError, match="nothing to score 'four'"):
        learner.learn((burst, ["four"] * 4), min_new_accuracy=50)
    assert learner.learn((burst, ["four"] * 4)).after.unscorable == {"four": 4}


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"method": "er"}, 5),
        ({"keep_features": False}, 5),
        ({"method": "fecam", "freeze_backbone": False}, 4),  # its training spares one in five
    ],
)
def test_what_cannot_be_left_out_is_counted_and_not_scored(options, left, caplog):
    learner = taught(named(range(2), 5), min_steps=1, **options)
    scores = learner.evaluate(named(range(2), 8))
    assert scores.counts == {"zero": 8 - left, "one": 8 - left}
    assert f"leaves out {2 * left} images" in caplog.text
    assert scores.unscorable == learner.evaluate().unscorable == {"zero": left, "one": left}


def test_the_reported_accuracy_and_forgetting_are_those_on_unseen_images():
    learner, unseen = taught(named(range(4), 40)), named(range(4), 100, skip=50)
    before = learner.evaluate(unseen).accuracy
    report = learner.learn(named(range(4, 8), 40))
    assert report.before.accuracy == pytest.approx(before, abs=4)
    assert report.forgetting == pytest.approx(before - learner.evaluate(unseen).accuracy, abs=4)
    assert report.after.per_class == learner.evaluate().per_class


def test_wrong_labels_in_an_update_do_not_hide_what_it_costs():
    learner = taught(named(range(3), 20))
    with pytest.raises(kcl.UpdateRejected) as rejection:
        learner.learn((named([0], 120, skip=30)[0], ["one"] * 120), max_forgetting=3)
    assert rejection.value.report.before.per_class == learner.evaluate().per_class


def test_a_large_catalogue_is_scored_on_the_smallest_digests_of_each_class(monkeypatch):
    monkeypatch.setattr(assessment, "SAMPLE_SIZE", 24)
    learner = taught(named([0, 1], 30), named([2], 4))
    assert learner.evaluate().counts == {"zero": 10, "one": 10, "two": 4}
    learner.relabel(named([0], 30)[0][::2], "one")
    ones = sorted(each.id for each in learner.examples() if each.label == "one")
    wrong = {each.image.split()[1] for each in learner.evaluate().mistakes if each.label == "one"}
    assert wrong
    assert wrong <= set(ones[:10])
