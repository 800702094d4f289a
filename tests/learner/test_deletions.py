"""What is unlearned or forgotten leaves every older version and every feature cache."""

import contextlib
import itertools
import os
import shutil
import sqlite3

import keras
import numpy as np
import pytest

import kcl
from kcl import update
from kcl.errors import Failure
from kcl.learner.catalogue.identity import DIGESTS
from kcl.learner.learner import snapshot_of, trial_copy
from kcl.pipelines.paths import cache_home
from kcl.store.versions import Store
from tests.helpers import error_of, write_folder
from tests.learner.conftest import assert_alike, files_in, named, new_learner, taught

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


def test_what_sync_removes_stays_in_older_versions_until_it_is_unlearned(tmp_path, capsys):
    state = tmp_path / "state"
    learner = taught(named(range(2), 4, skip=30))
    learner.save(state)
    learner.learn(photos := write_folder(tmp_path / "photos", *named(range(2), 4)))
    learner.save(state)
    (photos / "zero/0.png").unlink()
    learner.sync(photos)
    learner.save(state)
    unlearn = [f"--model={state}", f"--unlearn={photos / 'zero/0.png'}"]
    assert update.main([*unlearn, "--dry_run"]) == 0
    assert "delete these versions: 2\n" in capsys.readouterr().out
    assert numbers(state) == [1, 2, 3]
    assert update.main(unlearn) == 0
    assert numbers(state) == [1, 3, 4]
    assert update.main([f"--model={state}", "--roll_back"]) == 0
    assert "1, 3, 4" in error_of(update.main, [f"--model={state}", "--roll_back"], capsys)


def test_a_class_that_only_an_older_version_has_is_forgotten(folder):
    Store(folder).roll_back()
    learner = kcl.Learner.load(folder)
    assert learner.forget("other").versions == (2, 4)
    learner.save(folder)
    assert numbers(folder) == [1, 3, 5, 6]


def test_undoing_an_update_undoes_the_labels_that_it_changed():
    images, names = named(range(3), 6)
    learner = taught((images, names), (np.concatenate([images[:2], LEAVING[0]]), ["two"] * 6))
    assert learner.unlearn(update=2).images == 4
    assert_alike(learner, taught((images, names)))


class Killed(BaseException):
    pass


@pytest.mark.parametrize("erasing", [False, True])
def test_a_kill_at_any_file_operation_leaves_a_whole_learner(erasing, tmp_path, monkeypatch):
    photos = write_folder(tmp_path / "photos", *named(range(2), 4))
    secret = (photos / "zero/0.png").rename(photos / "zero/secret.png")
    learner = taught(photos)
    learner.save(original := tmp_path / "original")
    catalogue = snapshot_of(learner).catalogue
    [row] = [row for row in range(8) if catalogue.path_of(row) == str(secret)]
    traces = [b"secret", catalogue.features(np.array([row])).mantissas.tobytes()]
    traces += [getattr(catalogue.rows, name)[row].tobytes() for name in DIGESTS]
    state = shutil.copytree(original, tmp_path / "state")
    learner = kcl.Learner.load(state)
    if erasing:
        assert learner.unlearn(secret).files == (str(secret),)
    else:
        learner.remove(secret)

    def dying(function):
        def counted(*arguments, **keywords):
            if next(operations) >= last:  # and so nothing is cleaned up either
                raise Killed
            return function(*arguments, **keywords)

        return counted

    is_done = False
    last = -1
    while not is_done:
        last += 1
        shutil.rmtree(state)
        shutil.copytree(original, state)
        operations = itertools.count()
        with monkeypatch.context() as patched, contextlib.suppress(Killed):
            for name in ("replace", "rename", "unlink", "rmdir", "link", "fsync"):
                patched.setattr(os, name, dying(getattr(os, name)))
            trial_copy(learner).save(state)
            is_done = True
        current = Store(state).version()
        for name in current.files():
            current.checked(name)
        assert current.description.image_counts["zero"] == {1: 4, 2: 3}[current.number]
        with Store(state).locked():  # as the next writer does
            content = b"".join(files_in(state).values())
        is_erased = erasing and current.number == 2
        assert [trace in content for trace in traces] == [not is_erased] * len(traces)
    assert last > 8


def test_an_erasure_that_the_cache_refuses_is_not_done(learner):
    (cache_home() / "features/locked.sqlite").mkdir(parents=True)
    with pytest.raises(Failure, match="Cannot erase"):
        learner.forget("zero")
    assert "zero" in learner.class_names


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
