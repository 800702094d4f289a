"""Another method or backbone, with all that people have told the learner."""

import csv
import io
import shutil

import keras
import numpy as np
import pytest
from PIL import Image

import kcl
from kcl import examples, update
from tests.helpers import write_folder
from tests.learner.conftest import assert_alike, named, new_learner, taught


def other_network():
    dense = keras.layers.Dense(30, kernel_initializer=keras.initializers.Orthogonal(seed=1))
    return keras.Sequential([keras.Input((6, 6, 1)), keras.layers.Flatten(), dense])


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "project/photos", *named(range(3), 10))


def corrected(learner, folder):
    learner.learn(folder)
    learner.relabel(folder / "zero/0.png", "one")
    learner.remove(folder / "zero/1.png")
    learner.rename("two", "deux")
    learner.set_thresholds(false_alarms=0.1)
    return learner


def test_another_method_needs_no_file(folder):
    learner = corrected(new_learner(), folder)
    expected = corrected(new_learner("simplecil"), folder)
    before = learner.examples()
    shutil.rmtree(folder)
    report = learner.refit(method="simplecil")
    assert_alike(learner, expected)
    assert learner.examples() == before
    assert report.before.counts == report.retained.counts != {}
    assert [entry["action"] for entry in learner.history][-2:] == ["set_thresholds", "refit"]


def test_another_backbone_reads_the_files_of_a_project_that_has_moved(folder, tmp_path):
    corrected(new_learner(), folder).save(folder.parent / "model")
    folder = folder.parent.rename(tmp_path / "moved") / "photos"
    learner = kcl.Learner.load(folder.parent / "model")
    learner.refit(backbone=other_network(), input_range=(0, 1))
    assert_alike(
        learner, corrected(kcl.Learner.create(other_network(), input_range=(0, 1)), folder)
    )
    assert learner.sync(folder).already_learned
    learner.relabel(folder / "zero/1.png", "zero")
    assert learner.image_counts["zero"] == 9


def test_missing_and_replaced_files_are_named_and_a_limit_holds(folder):
    learner = taught(folder)
    (folder / "zero/0.png").unlink()
    Image.fromarray(named([5], 1)[0][0, ..., 0]).save(folder / "one/10.png")
    refit = {"backbone": other_network(), "input_range": (0, 1)}
    with pytest.raises(kcl.InputError, match=r"cannot find 2: .*0\.png"):
        learner.refit(**refit)
    assert len(learner.refit(**refit, skip_unreadable=True, dry_run=True).removed) == 2
    blind = keras.Sequential(
        [keras.Input((1, 1, 1)), keras.layers.Flatten(), keras.layers.Dense(4)]
    )
    with pytest.raises(kcl.UpdateRejected):
        learner.refit(backbone=blind, input_range=(-1, 1), skip_unreadable=True, max_forgetting=5)
    assert len(learner.history) == 1
    learner.refit(**refit, skip_unreadable=True)
    assert learner.image_counts == {"one": 9, "two": 10, "zero": 9}


def test_a_method_that_takes_steps_is_trained_on_the_files(folder):
    learner = corrected(new_learner(), folder)
    assert learner.refit(method="er", min_steps=10).steps >= 10
    assert learner.stored_images == 29


def test_an_option_holds_without_a_new_photo():
    data = named(range(3), 8)
    learner = taught(data, method="ridge")
    assert not learner.learn(data, ridge_penalty=50).already_learned
    assert_alike(learner, taught(data, method="ridge", ridge_penalty=50))


def test_the_table_of_examples_teaches_the_same_learner(folder, tmp_path, capsys):
    files = sorted(map(str, folder.rglob("*.png")))
    table = {
        "path": files,
        "label": [file.split("/")[-2] for file in files],
        "video": [f"={number // 2}" for number in range(30)],
    }
    learner = new_learner()
    learner.learn(table, group_column="video", validation_fraction=0.2)
    sides = {(each.group, each.held_out) for each in learner.examples()}
    assert (len(sides), sum(held_out for _, held_out in sides)) == (15, 3)
    learner.relabel(folder / "zero/0.png", "one")
    learner.save(tmp_path / "model")

    def listed(*flags):
        capsys.readouterr()
        assert examples.main([f"--model={tmp_path / 'model'}", "--format=csv", *flags]) == 0
        return capsys.readouterr().out

    [row] = csv.DictReader(io.StringIO(listed("--corrected")))
    assert (row["path"], row["label"], row["source_label"]) == (
        str(folder / "zero/0.png"),
        "one",
        "zero",
    )
    (tmp_path / "examples.csv").write_text(listed())
    again = taught(tmp_path / "examples.csv")
    assert_alike(again, learner)
    assert {(each.group, each.held_out) for each in again.examples()} == sides


def test_the_commands_remove_and_refit_as_one_version_each(folder, tmp_path, capsys):
    taught(folder).save(tmp_path / "model")
    model = f"--model={tmp_path / 'model'}"
    assert update.main([model, f"--remove={folder / 'zero/0.png'}"]) == 0
    assert update.main([model, "--refit", "--method=ranpac", "--projection_width=32"]) == 0
    learner = kcl.Learner.load(tmp_path / "model")
    assert (learner.version, learner.history[-1]["method"]) == (3, "ranpac")
    assert [each.set_aside for each in learner.examples(set_aside=True)] == ["removed"]


def test_photos_that_differ_only_outside_the_crop_are_two():
    images, _ = named(range(3), 1)
    wide = [np.hstack([side, images[0], side]) for side in images[1:]]
    learner = taught((wide[:1], ["closed"]), (wide[1:], ["open"]), resize="crop")
    assert learner.image_counts == {"closed": 1, "open": 1}
