"""What is unlearned or forgotten leaves every older version and every feature cache."""

import contextlib
import shutil
import sqlite3

import keras
import pytest

import kcl
from kcl import update
from kcl.store.versions import Store
from tests.helpers import write_folder
from tests.learner.conftest import named, new_learner, taught

LEAVING = named([1], 4, skip=60)


def numbers(folder):
    return [version.number for version in Store(folder).versions()]


@pytest.fixture
def folder(learner, tmp_path):
    """Versions 2 and 4 hold the images. Version 3 is a roll-back to the first."""
    folder = tmp_path / "state"
    learner.save(folder)
    learner.learn(LEAVING)
    learner.save(folder)
    Store(folder).roll_back()
    again = kcl.Learner.load(folder)
    again.learn((LEAVING[0], ["other"] * 4))
    again.save(folder)
    return folder


@pytest.mark.parametrize(
    "delete",
    [
        lambda learner: learner.unlearn(LEAVING[0][:1]),
        lambda learner: learner.unlearn(update=2),
        lambda learner: learner.forget("other"),
    ],
)
def test_the_versions_that_held_the_images_go_and_the_others_stay(delete, folder, tmp_path):
    learner = kcl.Learner.load(folder)
    delete(learner)
    learner.save(tmp_path / "elsewhere")
    learner.save(folder)
    assert numbers(folder) == [1, 3, 5]


def test_a_file_that_sync_finds_gone_leaves_the_older_versions(tmp_path):
    learner = taught(photos := write_folder(tmp_path / "photos", *named(range(2), 4)))
    learner.save(tmp_path / "state")
    (photos / "zero/0.png").unlink()
    learner.sync(photos)
    learner.save(tmp_path / "state")
    assert numbers(tmp_path / "state") == [2]


def test_a_deletion_made_in_a_copy_reaches_the_folder_that_it_overwrites(folder, tmp_path):
    learner = kcl.Learner.load(folder)
    learner.unlearn(LEAVING[0][:1])
    learner.save(tmp_path / "copy")
    kcl.Learner.load(tmp_path / "copy").save(folder, overwrite=True)
    assert not {2, 4} & {*numbers(folder)}


def test_the_next_writer_finishes_a_deletion_that_was_killed(folder, monkeypatch):
    learner = kcl.Learner.load(folder)
    learner.forget("other")

    def killed(path, **_):
        if path.name.startswith("000002"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(shutil, "rmtree", killed)
        learner.save(folder)
    assert numbers(folder) == [1, 3, 4, 5]
    assert update.main([f"--model={folder}", "--forget=other"]) == 2
    assert sorted(int(path.name) for path in (folder / "versions").iterdir()) == [1, 3, 5]


@pytest.mark.parametrize(
    "delete", [lambda learner: learner.unlearn(update=2), lambda learner: learner.forget("two")]
)
def test_the_caches_lose_the_images_at_any_size_and_mirrored(delete, tmp_path, monkeypatch):
    def cached():
        [file] = tmp_path.rglob("*.sqlite")
        with contextlib.closing(sqlite3.connect(file)) as database:
            return database.execute("SELECT count(*) FROM features").fetchone()[0]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tasks = [(named(classes, 5), named(classes, 2, "test")) for classes in ([0, 1], [2])]
    options = {"image_size": 6, "method": "ridge", "mirror_images": True, "input_range": (0, 1)}
    backbone = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Conv2D(4, 3)])
    kcl.run(dataset=tasks, backbone=backbone, verbose=False, **options)
    before, learner = cached(), new_learner()
    for train, _ in tasks:
        learner.learn(train)
    delete(learner)
    assert cached() == before - 10
