"""Saved learners that are damaged, mixed up, or read during a save."""

import json
import shutil

import pytest
from filelock import FileLock

import kcl
from kcl.store.versions import Store, Version
from tests.learner.conftest import files_in, named, new_learner


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder, learner = tmp_path_factory.mktemp("learner"), new_learner()
    for skip in (0, 4):
        learner.learn(named(range(3), 4, skip=skip))
        learner.save(folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "learner")


def edited(change):
    def damage(path):
        change(stored := json.loads(path.read_text()))
        path.write_text(json.dumps(stored))

    return damage


KEYS = ("method", "classes", "options", "image_format", "seed", "history", "digests", "revision")
KEYS += ("pages", "thresholds", "former_names", "sharpness")
DAMAGE = [
    ("state.npz", lambda path: shutil.copy(path.parents[1] / "000001/state.npz", path)),
    *((name, lambda path: path.unlink()) for name in ("state.npz", "learner.json")),
    ("rows/000000.npz", lambda path: shutil.copy(max({*path.parent.glob("*.npz")} - {path}), path)),
    ("learner.json", edited(lambda stored: stored.update(pages=0))),
    *(("learner.json", lambda path, t=text: path.write_text(t)) for text in ("", "[]", "null")),
    *(("learner.json", edited(lambda stored, k=key: stored.pop(k))) for key in KEYS),
    ("learner.json", edited(lambda stored: stored.update(seed="0"))),
    ("learner.json", edited(lambda stored: stored.update(classes=["a", "a", "b"]))),
    ("learner.json", edited(lambda stored: stored["classes"].pop())),
    ("learner.json", edited(lambda stored: stored["options"].update(epochs=0))),
    ("learner.json", edited(lambda stored: stored["options"].update(colour="red"))),
    ("learner.json", edited(lambda stored: stored["image_format"].update(height=9))),
    ("learner.json", edited(lambda stored: stored["history"].append(3))),
]


@pytest.mark.parametrize(("name", "damage"), DAMAGE)
def test_damage_is_named_and_the_way_back_stays_open(name, damage, folder):
    version = Store(folder).version()
    path = version.description_path if name == "learner.json" else version.path_of(name)
    damage(path)
    with pytest.raises(kcl.InputError, match=path.name):
        kcl.Learner.load(folder)
    kcl.Learner.load(folder, previous=True).save(folder)
    assert len(Store(folder).version().description.history) == 1


def test_a_damaged_backbone_is_named_and_a_version_with_another_still_loads(folder):
    learner = kcl.Learner.create("mlp", method="finetune", width=4, min_steps=1)
    learner.learn(named(range(2), 4))
    learner.save(folder, overwrite=True)
    path = Store(folder).version().path_of("backbone.keras")
    path.write_bytes(path.read_bytes() + b"\0")
    with pytest.raises(kcl.InputError, match=path.name):
        kcl.Learner.load(folder)
    kcl.Learner.load(folder, previous=True).save(folder)
    assert len(Store(folder).version().description.history) == 2


def test_a_reader_whose_version_goes_reads_the_next(folder, monkeypatch):
    writer, arrays = kcl.Learner.load(folder), Version.arrays
    writer.forget("two")

    def after_a_save(version):
        monkeypatch.undo()
        writer.save(folder)
        return arrays(version)

    monkeypatch.setattr(Version, "arrays", after_a_save)
    assert kcl.Learner.load(folder).class_names == ["one", "zero"]


def test_an_export_clears_away_killed_ones_and_leaves_those_in_progress(folder, tmp_path):
    for name in (".1.partial4711", ".7.partialbeef", ".mine.partial-notes"):
        (tmp_path / "serving" / name).mkdir(parents=True)
    with FileLock(tmp_path / "serving/.7.partialbeef.lock"):
        kcl.Learner.load(folder).export(tmp_path / "serving/2", format="keras")
    left = sorted(path.name for path in (tmp_path / "serving").iterdir() if path.is_dir())
    assert left == [".7.partialbeef", ".mine.partial-notes", "2"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda learner: learner.save(None),
        lambda learner: learner.export(3),
        lambda learner: learner.forget(None),
        lambda learner: learner.rename("one", 1.5),
        lambda learner: learner.predict(None),
        lambda learner: learner.predict([None]),
        lambda learner: learner.predict(named([0], 1)[0], top_k=1.5),
        lambda learner: learner.learn(None),
        lambda learner: learner.learn(named([4], 2), callbacks=[print]),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused(mistake, original):
    before = files_in(original)
    with pytest.raises(kcl.InputError):
        mistake(learner := kcl.Learner.load(original))
    assert (len(learner.history), files_in(original)) == (2, before)
