"""Images that come again, and a learner beside a simple model of what it should know."""

import tempfile

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from PIL import Image

import kcl
from benchmarks import memory_growth
from kcl.learner import update_data
from tests.helpers import assert_same_arrays, stored_state, write_folder
from tests.learner.conftest import named, new_learner


def test_a_folder_that_grows_teaches_each_image_once(tmp_path):
    monthly, at_once = new_learner(), new_learner()
    images, names = named(range(2), 6)
    images[1] = images[0]  # a copy within the data counts, and does so once
    monthly.learn(write_folder(tmp_path, images[::2], names[::2]))
    report = monthly.learn((images, names))
    assert (report.images, report.known_images, report.relabelled) == (12, 6, {})
    at_once.learn((images, names))
    left, right = (stored_state(each) for each in (monthly, at_once))
    assert_same_arrays(*({n: s[n] for n in s if "predictor" in n} for s in (left, right)), 1e-4)
    assert monthly.learn((images[::-1], names[::-1])).already_learned


def test_held_out_images_stay_held_out_until_they_are_trained_on():
    learner = new_learner()
    learner.learn(named(range(2), 8), validation_fraction=0.25)
    report = learner.learn(named(range(2), 12), validation_fraction=0.25)
    assert (report.images, report.known_images) == (18, 12)
    assert report.after.counts == {"zero": 3, "one": 3}
    assert learner.learn(named([0], 12)).after.counts == {"one": 3}


@pytest.mark.parametrize(("method", "images"), [("er", 4), ("finetune", 12)])
def test_only_a_method_with_nothing_against_forgetting_trains_on_known_images(method, images):
    learner = new_learner(method, min_steps=0, epochs=1)
    learner.learn(named(range(2), 4))
    assert learner.learn(named(range(3), 4)).known_images == 8
    assert learner.history[-1]["images"] == images


def test_an_image_under_another_label_is_learned_and_named(tmp_path):
    fresh = new_learner()
    fresh.learn(named(range(2), 2))
    report = fresh.learn(write_folder(tmp_path, named([0], 1)[0], ["one"]))
    assert report.relabelled == {str(tmp_path / "one/0.png"): "zero"}
    assert stored_state(fresh)["novelty/counts"].tolist() == [3, 2]


def test_a_dry_run_meets_the_updates_own_refusal():
    with pytest.raises(kcl.InputError, match="Raise buffer_size"):
        new_learner("er", buffer_size=2).learn(named(range(3), 2), dry_run=True)


def test_a_file_that_goes_during_an_update_is_named(learner, tmp_path, monkeypatch):
    def digests_and_then_a_loss(source):
        monkeypatch.undo()
        digests = update_data.digests_of(source)
        (tmp_path / "four/1.png").unlink()
        return digests

    monkeypatch.setattr(update_data, "digests_of", digests_and_then_a_loss)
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


IMAGES = named(range(3), 2)[0]
NAMES = st.sampled_from("abc")


class Operated(RuleBasedStateMachine):
    """`known` holds each class's images by number."""

    def __init__(self):
        super().__init__()
        self.learner = kcl.Learner.create("mlp", "simplecil", width=8, freeze_backbone=True)
        self.known, self.saved, self.folder = {}, [], tempfile.TemporaryDirectory()
        self.forgotten = False
        self.lessons = 0

    @rule(pairs=st.sets(st.tuples(st.integers(0, 5), NAMES), min_size=1, max_size=4))
    def learn(self, pairs):
        rows, names = zip(*sorted(pairs), strict=True)
        # A test split that differs each time, so that no data is known by its fingerprint alone.
        self.lessons += 1
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            test = {"x_test": IMAGES[:1] * 0 + self.lessons, "y_test": names[:1]}
            np.savez(file.name, x_train=IMAGES[list(rows)], y_train=names, **test)
            report = self.learner.learn(file.name)
        assert report.known_images == sum(row in self.known.get(name, ()) for row, name in pairs)
        for name in sorted({*names}):
            more = {row for row, its_name in pairs if its_name == name}
            self.known = self.known | {name: self.known.get(name, set()) | more}

    @rule(name=NAMES)
    def forget(self, name):
        if name in self.known and len(self.known) > 1:
            self.learner.forget(name)
            self.forgotten = True
            self.known = {other: rows for other, rows in self.known.items() if other != name}
        else:
            with pytest.raises(kcl.InputError):
                self.learner.forget(name)

    @rule(name=NAMES, to=NAMES)
    def rename(self, name, to):
        if name in self.known and (to == name or to not in self.known):
            self.learner.rename(name, to)
            self.known = {to if n == name else n: rows for n, rows in self.known.items()}
        else:
            with pytest.raises(kcl.InputError):
                self.learner.rename(name, to)

    @precondition(lambda self: self.known)
    @rule()
    def save(self):
        self.learner.save(self.folder.name)
        self.saved = [*self.saved[-1:], self.known]

    @precondition(lambda self: self.saved)
    @rule(previous=st.booleans())
    def load(self, previous):
        try:
            self.learner = kcl.Learner.load(self.folder.name, previous=previous)
        except kcl.InputError:  # there is none, or it held a class that has been forgotten
            assert previous
            assert len(self.saved) == 1 or self.forgotten
            return
        self.known = self.saved[-2 if previous else -1]
        if previous:
            self.save()

    @invariant()
    def knows_what_it_should(self):
        assert self.learner.class_names == list(self.known)

    def teardown(self):
        if self.known:
            counts = stored_state(self.learner)["novelty/counts"]
            assert counts[counts > 0].tolist() == [len(rows) for rows in self.known.values()]
        self.folder.cleanup()


Operated.TestCase.settings = settings(max_examples=5, stateful_step_count=14)
TestOperated = Operated.TestCase
