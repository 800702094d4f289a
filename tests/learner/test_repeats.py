"""Images that come again, and files that go."""

import numpy as np
import pytest
from PIL import Image

import kcl
from benchmarks import memory_growth
from kcl.learner.catalogue import identity
from kcl.pipelines.datasets import fitted_photos
from tests.helpers import assert_same_arrays, stored_state, write_folder
from tests.learner.conftest import named, new_learner


def test_a_folder_that_grows_teaches_each_image_once(tmp_path):
    monthly, at_once = new_learner(), new_learner()
    images, names = named(range(2), 6)
    images[1] = images[0]  # a copy within the data counts once
    monthly.learn(write_folder(tmp_path, images[::2], names[::2]))
    report = monthly.learn((images, names))
    assert (report.images, report.known_images, report.relabelled) == (11, 6, {})
    at_once.learn((images, names))
    left, right = (stored_state(each) for each in (monthly, at_once))
    assert_same_arrays(*({n: s[n] for n in s if "predictor" in n} for s in (left, right)), 1e-4)
    assert monthly.learn((images[::-1], names[::-1])).already_learned


@pytest.mark.parametrize(("method", "images"), [("er", 4), ("finetune", 12)])
def test_only_a_method_with_nothing_against_forgetting_trains_on_known_images(method, images):
    learner = new_learner(method, min_steps=0, epochs=1)
    learner.learn(named(range(2), 4))
    assert learner.learn(named(range(3), 4)).known_images == 8
    assert learner.history[-1]["images"] == images


def test_a_dry_run_meets_the_updates_own_refusal():
    with pytest.raises(kcl.InputError, match="Raise buffer_size"):
        new_learner("er", buffer_size=2).learn(named(range(3), 2), dry_run=True)


def test_a_file_that_goes_during_an_update_is_named(learner, tmp_path, monkeypatch):
    def digests_and_then_a_loss(source):
        monkeypatch.undo()
        digests = identity.short_originals(source)
        (tmp_path / "four/1.png").unlink()
        return digests

    monkeypatch.setattr(fitted_photos, "_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(fitted_photos, "_MOST_BYTES", 0)  # so that the file is read again
    monkeypatch.setattr(identity, "short_originals", digests_and_then_a_loss)
    with pytest.raises(kcl.InputError, match=r"four/1\.png"):
        learner.learn(write_folder(tmp_path, *named([4], 2)))
    assert len(learner.class_names) == 3


def test_evaluate_names_what_it_cannot_score_and_predict_takes_any_form(learner, tmp_path, caplog):
    assert learner.evaluate(named([0, 5], 3)).unscored == {"five": 3}
    assert "'five'" in caplog.text
    [image], _ = named([1], 1, "test")
    path = write_folder(tmp_path, [image], ["x"]) / "x/0.png"
    forms = [image], Image.open(path), tmp_path.glob("*/*"), path.read_bytes()
    assert len({learner.predict(form)[0].top for form in forms}) == 1


def test_updates_leave_no_memory_behind():
    used = list(memory_growth.updates(7, freeze_backbone=True))
    assert np.median(np.diff(used[2:])) < 0.1
