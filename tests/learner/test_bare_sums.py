"""Images whose features a learner does not keep: by its user's wish, or from an earlier format."""

import json
import shutil

import numpy as np
import pytest

import kcl
from kcl.store import migrations
from tests.helpers import ROOT, digits, write_folder
from tests.learner.conftest import assert_alike, files_in, named, new_learner, taught

KNOWN = named(range(4), 50, skip=100)[0]


def unknown_share(learner):
    return np.mean([each.unknown for each in learner.predict(KNOWN)])


def test_without_features_it_stores_none_and_no_path_and_predicts_alike(tmp_path):
    folder = write_folder(tmp_path / "secret", *named(range(3)))
    private, usual = taught(folder, keep_features=False), taught(folder)
    assert private.predict(KNOWN) == usual.predict(KNOWN)
    private.learn(folder)
    private.save(tmp_path / "state")
    assert b"secret" not in b"".join(files_in(tmp_path / "state").values())
    assert b"s\0\0\0e\0\0\0c" not in b"".join(files_in(tmp_path / "state").values())
    [page] = (tmp_path / "state").glob("files/*.npz")
    assert np.load(page)["mantissas"].size == 0


def test_what_needs_features_is_refused_and_works_with_the_images():
    images, names = named(range(3), 8)
    learner = taught((images, names), keep_features=False)
    larger = taught((images, names), named([3], 2), keep_features=False)
    example = learner.examples()[0]
    for refused, message in [
        (lambda: learner.unlearn(example), "keeps no features"),
        (lambda: larger.unlearn(update=2), "keeps no features"),
        (lambda: learner.relabel(example, "odd"), "keeps no features"),
        (lambda: learner.nearest(images), "nearest needs the features"),
        (lambda: learner.merge(taught((images, names), keep_features=False)), "count twice"),
    ]:
        with pytest.raises(kcl.InputError, match=message):
            refused()
    learner.unlearn(images[:2])
    learner.relabel(images[2:4], "one")
    names[2:4] = "one"
    fresh = taught((images[2:], names[2:]))
    assert learner.image_counts == fresh.image_counts
    assert [p.label for p in learner.predict(KNOWN)] == [p.label for p in fresh.predict(KNOWN)]


def test_a_small_update_does_not_replace_the_reference_or_the_calibration():
    learner = taught(named(range(4), 80), keep_features=False)
    before = unknown_share(learner), np.mean([each.score for each in learner.predict(KNOWN)])
    images, names = named([1], 60, "test")
    tidiest = np.argsort([each.novelty for each in learner.predict(images)])[:25]
    learner.learn((images[tidiest], names[tidiest]))
    after = unknown_share(learner), np.mean([each.score for each in learner.predict(KNOWN)])
    assert after == pytest.approx(before, abs=0.04)


@pytest.mark.parametrize("name", ["simplecil", "fecam_shared", "ridge_with_adapter"])
def test_a_format_2_learner_knows_its_images_and_gives_them_their_rows(name, tmp_path):
    shutil.copytree(ROOT / "tests/stored/v2/learners" / name, tmp_path / "old")
    learner = kcl.Learner.load(tmp_path / "old")
    held_out = {example.id for example in learner.examples() if example.held_out}
    assert learner.image_counts == {"0": 6, "2": 6, "3": 8}
    assert learner.evaluate().unscorable == {"3": 8}
    report = learner.learn(digits([0, 2, 3], 8))
    assert (report.already_learned, report.known_images) == (True, 20)
    assert learner.image_counts == {"0": 6, "2": 6, "3": 8}
    assert {example.id for example in learner.examples() if example.held_out} == held_out
    assert (learner.evaluate().counts["3"], learner.evaluate().unscorable.get("3")) == (8, None)

    learner.unlearn([each for each in learner.examples() if each.label == "3"][:3])
    learner.save(tmp_path / "old")
    assert [path.name for path in (tmp_path / "old/versions").iterdir()] == ["000002"]
    assert_alike(kcl.Learner.load(tmp_path / "old"), learner)


def test_a_format_1_update_gains_its_rows_when_it_comes_again():
    learner = kcl.Learner.load(ROOT / "tests/stored/v1/learners/fecam_shared")
    assert learner.learn(digits([3], 8)).already_learned
    assert learner.learn(digits([3], 9)).known_images == 8
    learner.unlearn([each for each in learner.examples() if each.label == "3"][:4])
    assert learner.image_counts == {"0": 6, "2": 6, "3": 5}


def test_the_former_names_of_format_2_follow_from_its_history():
    path = ROOT / "tests/stored/v2/learners/simplecil/versions/000001/learner.json"
    history = [
        {"action": "rename", "name": "a", "to": "b"},
        {"action": "merge_classes", "name": "b", "to": "c"},
        {"action": "rename", "name": "lost", "to": "d"},
        {"action": "forget", "name": "d"},
        {"action": "rename", "name": "e", "to": "d"},
        {"action": "rename", "name": "c", "to": "f"},
    ]
    stored = json.loads(path.read_text()) | {"classes": [None, "f", None, "d"], "history": history}
    former = migrations.learner_description(stored)["former_names"]
    assert former == {"a": 1, "b": 1, "c": 1, "e": 3}


def test_a_method_that_takes_steps_keeps_its_calibration_through_an_unscored_update():
    learner = new_learner("er", min_steps=20)
    assert learner.learn(named(range(2))).calibration_error is None
    assert learner.learn(named([2, 3]), validation_fraction=0.3).calibration_error is None
    assert learner.learn(named([4]), eval_data=named(range(5), 20, "test")).calibration_error > 0
    assert learner.learn(named([0], 4, skip=50)).calibration_error > 0
