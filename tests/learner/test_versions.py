"""Keeping versions, going back to any, and the commands that correct a learner."""

import json
import shutil
from pathlib import Path

import pytest

import kcl
from kcl import info, update
from kcl.learner.catalogue import rows as catalogue_rows
from kcl.store.versions import Store
from tests.helpers import ROOT, error_of, write_folder
from tests.learner.conftest import named, new_learner, taught


def numbers(folder):
    return [version.number for version in Store(folder).versions()]


def test_a_folder_keeps_as_many_as_was_last_asked_and_any_can_come_back(learner, tmp_path):
    learner.save(tmp_path, keep_versions=4)
    for digit in range(3, 7):
        learner.learn(named([digit], 3))
        assert learner.version is None
        learner.save(tmp_path)
    assert (numbers(tmp_path), learner.version) == ([2, 3, 4, 5], 5)
    with pytest.raises(kcl.InputError, match=r"no version 1\. It has 2, 3, 4, 5"):
        kcl.Learner.load(tmp_path, version=1)
    with pytest.raises(kcl.InputError, match="at least 1"):
        learner.save(tmp_path, keep_versions=0)
    assert update.main([f"--model={tmp_path}", "--roll_back", "--version=3"]) == 0
    assert kcl.Learner.load(tmp_path).class_names[3:] == ["three", "four"]
    assert update.main([f"--model={tmp_path}", "--roll_back"]) == 0  # further back, not forth
    assert kcl.Learner.load(tmp_path).class_names[3:] == ["three"]
    assert numbers(tmp_path) == [2, 3, 4, 5, 6, 7]


def test_versions_share_the_files_that_did_not_change_also_in_a_plain_copy(tmp_path, monkeypatch):
    def shared_files():
        return {path: path.stat().st_ino for path in (tmp_path / "state/files").iterdir()}

    monkeypatch.setattr(catalogue_rows, "ROWS_PER_PAGE", 10)
    taught(named(range(3), 10)).save(tmp_path / "original")
    shutil.copytree(tmp_path / "original", tmp_path / "state")
    learner = kcl.Learner.load(tmp_path / "state")
    before = shared_files()
    learner.learn(named([3], 4))
    learner.save(tmp_path / "state")
    version = Store(tmp_path / "state").version()
    [(new, _)] = shared_files().items() - before.items()
    assert new == version.path_of("rows/000003.npz")
    assert sorted(path.name for path in version.path.iterdir()) == ["learner.json", "state.npz"]

    with version.path_of("backbone.keras").open("ab") as shared:
        shared.write(b"damage")
    learner.save(tmp_path / "state")
    learner.save(tmp_path / "copy")
    assert all(path.stat().st_nlink == 1 for path in (tmp_path / "copy").rglob("*.*"))
    assert kcl.Learner.load(tmp_path / "state").class_names == learner.class_names


def test_a_file_system_without_hard_links_gets_copies(learner, tmp_path, monkeypatch):
    def refused(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refused)
    for _ in range(2):
        learner.save(tmp_path)
    Store(tmp_path).roll_back()
    assert kcl.Learner.load(tmp_path).examples() == learner.examples()


def test_info_opens_nothing_but_json(learner, tmp_path, capsys):
    learner.save(tmp_path)
    for path in (*tmp_path.rglob("*.npz"), *tmp_path.rglob("*.keras")):
        path.write_bytes(b"")
    assert info.main([f"--model={tmp_path}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["classes"] == learner.image_counts


def test_forgetting_deletes_the_versions_that_hold_the_class_under_any_name(learner, tmp_path):
    learner.save(tmp_path, keep_versions=9)
    for digit in (3, 4):
        learner.learn(named([digit], 3))
        learner.save(tmp_path)
    learner.merge_classes("three", into="four")
    learner.save(tmp_path)
    assert numbers(tmp_path) == [1, 2, 3, 4]
    learner.forget("four")
    learner.save(tmp_path)
    assert numbers(tmp_path) == [1, 5]


@pytest.mark.parametrize("renamed", [None, "there", "here"])
def test_forgetting_after_a_roll_back_deletes_the_versions_that_hold_the_class(
    renamed, learner, tmp_path
):
    def from_the_first_version(*digits):
        branch = kcl.Learner.load(tmp_path, version=1)
        for digit in digits:
            branch.learn(named([digit], 3))
        return branch

    learner.save(tmp_path, keep_versions=9)
    holding = from_the_first_version(3)
    if renamed == "there":
        holding.rename("three", "3")
    holding.save(tmp_path)
    from_the_first_version(4, 5).save(tmp_path)  # five has the id that three gets below
    latest = from_the_first_version(4, 3)
    if renamed == "here":
        latest.rename("three", "3")
    latest.forget(latest.class_names[-1])
    latest.save(tmp_path)
    assert numbers(tmp_path) == [1, 3, 4]


def test_the_commands_merge_unlearn_and_tell(learner, tmp_path, capsys):
    model, theirs = f"--model={tmp_path}/ours", write_folder(tmp_path / "data", *named([3, 4], 5))
    learner.save(tmp_path / "ours")
    (other := new_learner()).learn(theirs)
    other.save(tmp_path / "theirs")
    assert update.main([model, f"--merge={tmp_path}/theirs", "--keep_versions=3"]) == 0
    assert update.main([model, "--merge_classes=two", "--into=one"]) == 0
    assert info.main([model]) == 0
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("new accuracy", "10 images; new: four", "two to one"))
    assert "only together" in error_of(
        update.main, [model, f"--unlearn={theirs}", "--max_forgetting=1"], capsys
    )

    assert update.main([model, f"--unlearn={theirs}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["emptied_classes"] == ["four", "three"]
    assert info.main([model, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["classes"] == {"one": 42, "zero": 21}
    assert [version["version"] for version in facts["versions"]] == [1, 4]


def test_info_says_where_a_format_1_learner_has_no_count(capsys):
    assert info.main([f"--model={ROOT}/tests/stored/v1/learners/linear", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["classes"] == dict.fromkeys("023")
