"""Which rows a learner has, and how they are named."""

import shutil

import keras
import numpy as np
import pytest
from PIL import Image

import kcl
from kcl.learner.catalogue import rows as catalogue_rows
from tests.helpers import write_folder
from tests.learner.conftest import assert_alike, named, new_learner, taught


def test_an_image_counts_once_and_not_at_all_under_two_labels():
    images, names = named(range(2), 6)
    again = np.concatenate([images, images[[0, 0, 7]]]), [*names, "zero", "zero", "odd"]
    learner = new_learner()
    report = learner.learn(again)
    assert any({"image 0", "image 12", "image 13"} <= {*group} for group in report.duplicates)
    assert report.conflicts == ({"image 7": "one", "image 14": "odd"},)
    assert learner.image_counts == {"one": 5, "zero": 6}
    with pytest.raises(kcl.InputError, match="Every image comes under several labels"):
        new_learner().learn((images[[0, 0]], ["a", "b"]))


def test_a_corrected_label_moves_the_image_and_a_relabelled_one_stays(tmp_path):
    folder = write_folder(tmp_path, *named(range(2), 5))
    learner = taught(folder)
    (folder / "zero/0.png").rename(folder / "one/0.png")
    assert learner.learn(folder).relabelled == {str(folder / "one/0.png"): "zero"}
    learner.relabel(folder / "one/5.png", "odd")
    assert learner.learn(folder).already_learned
    assert learner.image_counts == {"one": 5, "zero": 4, "odd": 1}
    [odd] = [example for example in learner.examples() if example.label == "odd"]
    assert (odd.path, odd.update, odd.held_out) == (str(folder / "one/5.png"), 1, False)


def test_swapped_names_stay_swapped_and_a_former_name_finds_its_class():
    learner = taught(data := named(range(3), 4))
    for name, new_name in (("zero", "x"), ("one", "zero"), ("x", "one"), ("two", "deux")):
        learner.rename(name, new_name)
    assert learner.learn(data).already_learned
    assert learner.learn(named([2], 6)).known_classes == ("deux",)
    assert learner.image_counts == {"zero": 4, "deux": 6, "one": 4}
    assert learner.evaluate(named([2], 3, "test")).counts == {"deux": 3}


def test_held_out_images_stay_held_out_even_under_another_label():
    learner = new_learner()
    learner.learn(named(range(2), 8), validation_fraction=0.25)
    held_out = {example.id for example in learner.examples() if example.held_out}
    report = learner.learn(named(range(2), 12))
    assert (report.images, report.known_images) == (20, 12)
    assert report.after.counts == {"zero": 2, "one": 2}
    learner.relabel(held_out, "zero")
    assert {example.id for example in learner.examples() if example.held_out} == held_out
    learner.relabel(min(held_out), "alone")  # a class needs an image to learn from
    assert learner.image_counts == {"one": 10, "zero": 10, "alone": 1}


def test_an_update_and_a_deleted_file_are_unlearned_without_their_images(tmp_path):
    first, third = named(range(2), 8), named([1, 2], 8, skip=20)
    learner = taught(first)
    learner.rename("one", "uno")
    learner.learn(write_folder(tmp_path / "second", *named([0, 3], 4, skip=10)))
    learner.learn(third)
    shutil.rmtree(tmp_path / "second")
    learner.unlearn(tmp_path / "second/zero/0.png")
    assert learner.image_counts["zero"] == 11
    learner.unlearn(update=2)
    learner.rename("uno", "one")
    assert_alike(learner, taught(first, third))
    for update, message in ((2, "no row of update 2"), (4, "count from 1 to 3")):
        with pytest.raises(kcl.InputError, match=message):
            learner.unlearn(update=update)


def test_images_are_named_in_any_form(tmp_path):
    images, names = named(range(2), 12)
    learner = taught((images, names))
    files = sorted(write_folder(tmp_path, images[:3], ["flat"] * 3).glob("flat/*"))
    forms = [
        files[0],
        tmp_path / "flat",
        [images[3, ..., 0], images[4, ..., 0]],
        (images[5:7], np.eye(2)),
        Image.fromarray(images[7, ..., 0]),
        iter([each for each in learner.examples() if each.label == "one"][:2]),
    ]
    counts = []
    for form in forms:
        learner.unlearn(form)
        counts.append(len(learner.examples()))
        files[0].unlink(missing_ok=True)
    assert counts == [23, 21, 19, 17, 16, 14]


def test_the_nearest_examples_are_those_of_the_largest_cosines(monkeypatch):
    monkeypatch.setattr(catalogue_rows, "ROWS_PER_PAGE", 7)
    (images, names), queries = named(range(3), 10), named(range(3), 2, "test")[0]
    learner = taught((images, names))
    known, asked = (learner.embed(each) for each in (images, queries))
    cosines = asked @ known.T / np.outer(*(np.linalg.norm(f, axis=1) for f in (asked, known)))
    for found, row in zip(learner.nearest(queries, k=9), cosines, strict=True):
        best = np.argsort(-row)[:9]
        assert [each.label for each in found] == names[best].tolist()
        assert [each.similarity for each in found] == pytest.approx(row[best], abs=1e-3)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_features_beyond_the_range_of_float16_are_kept(scale):
    def learner_at(scale):
        scaled = [keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Rescaling(scale)]
        learner = kcl.Learner.create(keras.Sequential(scaled), input_range=(0, 1))
        learner.learn(named(range(3), 8))
        return learner

    assert learner_at(scale).evaluate() == learner_at(1.0).evaluate()


def test_a_moved_image_leaves_the_replay_memory_under_its_old_label():
    images, names = named(range(2), 4)
    learner = taught((images, names), method="er", min_steps=1)
    learner.learn((images[:1], ["one"]))
    assert (learner.image_counts, learner.stored_images) == ({"one": 5, "zero": 3}, 8)
