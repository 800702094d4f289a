"""A folder that changes, and the learner that follows it."""

import shutil

import pytest

import kcl
from tests.helpers import write_folder
from tests.learner.conftest import assert_alike, named, new_learner, taught


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "photos", *named(range(3), 6))


def paths(learner):
    return {example.path for example in learner.examples()}


def test_added_moved_and_deleted_files_are_followed_and_other_rows_stay(folder, monkeypatch):
    other = named([0, 4], 4, skip=50)
    monkeypatch.chdir(folder.parent)
    learner = taught("photos", other)
    monkeypatch.chdir(folder)
    (folder / "zero/0.png").unlink()
    (folder / "zero/1.png").rename(folder / "one/moved.png")
    (folder / "two/12.png").rename(folder / "two/renamed.png")
    write_folder(folder, *named([3], 3))
    planned = learner.sync(folder, dry_run=True)
    assert len(learner.history) == 2

    report = learner.sync(folder)
    for each in (planned, report):
        assert (each.new_classes, each.removed) == (("three",), (str(folder / "zero/0.png"),))
        assert each.relabelled == {str(folder / "one/moved.png"): "zero"}
    assert paths(learner) == {None, *map(str, folder.rglob("*.png"))}
    assert_alike(learner, taught(folder, other))
    assert learner.sync(folder).already_learned
    assert len(learner.history) == 3


def test_a_folder_is_known_through_a_link_and_after_a_move(folder, tmp_path):
    learner = taught(folder)
    (tmp_path / "link").symlink_to(folder)
    (folder / "zero/0.png").unlink()
    assert len(learner.sync(tmp_path / "link").removed) == 1
    folder.rename(tmp_path / "moved")
    assert learner.sync(tmp_path / "moved").already_learned
    assert paths(learner) == set(map(str, (tmp_path / "moved").rglob("*.png")))


def test_a_folder_that_is_missing_or_mostly_gone_is_refused(folder):
    learner = taught(folder)
    for name in ("zero", "one"):
        shutil.rmtree(folder / name)
    with pytest.raises(kcl.InputError, match="lost 12 of its 18 images"):
        learner.sync(folder)
    with pytest.raises(kcl.InputError, match="is not a folder"):
        learner.sync(folder / "zero")
    assert len(learner.examples()) == 18


def test_an_unreadable_file_keeps_its_row_and_a_conflict_loses_it(folder, tmp_path):
    learner = taught(folder)
    learner.save(tmp_path / "state")
    (folder / "zero/0.png").write_bytes(b"broken")
    shutil.copy(folder / "zero/1.png", folder / "one")
    report = learner.sync(folder, skip_unreadable=True)
    assert (len(report.conflicts), report.removed) == (1, (str(folder / "zero/1.png"),))
    learner.save(tmp_path / "state")  # a conflict is no request for deletion
    assert len(kcl.Learner.load(tmp_path / "state", previous=True).examples()) == 18


def test_the_guards_hold_and_count_a_class_that_goes_as_a_fall_to_nothing(folder):
    learner = taught(folder)
    shutil.rmtree(folder / "two")
    with pytest.raises(kcl.UpdateRejected, match="'two' would lose"):
        learner.sync(folder, max_class_drop=50)
    learner.sync(folder)
    assert learner.class_names == ["one", "zero"]
    write_folder(folder, named([0], 30, skip=20)[0], ["nought"] * 30)
    with pytest.raises(kcl.UpdateRejected, match="'zero' would lose"):
        learner.sync(folder, max_class_drop=10)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "er", "min_steps": 1}, "would not be exact"), ({"keep_features": False}, "path")],
)
def test_a_learner_that_cannot_take_an_image_out_refuses(options, message, folder):
    learner = new_learner(**options)
    learner.learn(folder)
    (folder / "zero/0.png").unlink()
    with pytest.raises(kcl.InputError, match=message):
        learner.sync(folder)
