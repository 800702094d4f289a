import csv
import itertools
import json
import os
import sys
import types

import numpy as np
import pytest
from filelock import FileLock

import kcl
from kcl import evaluate, examples, export, predict, update
from kcl.display import terminal
from kcl.pipelines.streams import reading
from tests.helpers import assert_same_arrays, error_of, finish, start, stored_state, write_folder
from tests.learner.conftest import files_in, named, small_network


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_network().save("net.keras")
    write_folder(tmp_path / "march", *named(range(3)))
    write_folder(tmp_path / "april", named([3, 4])[0], np.repeat(["[red]three", ":smile:"], 20))
    write_folder(tmp_path / "check", *named(range(3), 10, "test"))
    return tmp_path


ONE_THREAD = os.environ | {"TF_NUM_INTRAOP_THREADS": "1"}  # as in this process
CREATE = ["--model=model", "--backbone=net.keras", "--input_range=0,1"]


def run(command, capsys, *flags):
    capsys.readouterr()
    assert command.main(flags) == 0, capsys.readouterr().err
    return capsys.readouterr().out


def test_from_a_folder_to_an_export(place, capsys):
    run(update, capsys, *CREATE, "--data=march", "--validation_fraction=0.25")
    before = files_in(place / "model")
    planned = run(update, capsys, *CREATE, "--data=april", "--dry_run")
    assert "New classes (2): :smile:, [red]three" in planned
    assert files_in(place / "model") == before

    monthly = [*CREATE, "--data=april", "--validation_fraction=0.25", "--max_forgetting=40"]
    table = run(update, capsys, *monthly)
    rows = {line.split()[0]: line.split()[1:] for line in table.splitlines() if line.strip()}
    accuracy = kcl.Learner.load("model").evaluate().per_class["[red]three"]
    assert rows["[red]three"] == ["new", f"{accuracy:.1f}", "5"]
    assert "already" in run(update, capsys, *monthly)

    run(update, capsys, "--model=model", "--rename=zero", "--to=nought")
    shown = run(evaluate, capsys, "--model=model", "--data=check")
    assert all(text in shown for text in ("Stored images: 0", "zero to nought", "on 30 images"))
    run(update, capsys, "--model=model", "--roll_back")
    run(update, capsys, "--model=model", "--forget=two")
    assert kcl.Learner.load("model").class_names == ["one", "zero", ":smile:", "[red]three"]

    lines = run(predict, capsys, "--model=model", "check/one", "check/zero/0.png", "--top_k=2")
    lines = [*map(json.loads, lines.splitlines())]
    assert len(lines) == 11
    assert (lines[-1]["path"], lines[-1]["label"], len(lines[-1]["top"])) == (
        "check/zero/0.png",
        "zero",
        2,
    )
    run(export, capsys, "--model=model", "--output=serving/1")
    assert (place / "serving/1/saved_model.pb").exists()


def test_nothing_stored_changes_when_an_update_is_refused(place, capsys):
    run(update, capsys, *CREATE, "--data=march", "--method=finetune", "--learning_rate=0.02")
    before, april = files_in(place / "model"), ["--model=model", "--data=april"]
    limited = [*april, "--max_forgetting=1"]
    assert "cannot be checked" in error_of(update.main, limited, capsys)
    assert "rejected" in error_of(update.main, [*limited, "--eval_data=check"], capsys, exit_code=3)
    assert "cannot change" in error_of(update.main, [*april, "--method=er"], capsys)
    assert "seed was 0" in error_of(update.main, [*april, "--seed=1"], capsys)
    assert "no previous" in error_of(update.main, ["--model=model", "--roll_back"], capsys)
    (place / "april/:smile:/bad.jpg").write_text("x")
    assert "bad.jpg" in error_of(update.main, april, capsys)
    assert "bad.jpg" in error_of(predict.main, ["--model=model", "april"], capsys)
    assert "no learner's" in error_of(
        update.main, ["--model=march", "--data=march", "--new"], capsys
    )
    assert "holds a learner already" in error_of(update.main, [*april, "--new"], capsys)
    assert "add --new" in error_of(update.main, ["--model=modle", "--data=march"], capsys)
    assert not (place / "modle").exists()
    assert "no saved learner" in error_of(evaluate.main, ["--model=march"], capsys)
    assert files_in(place / "model") == before


@pytest.mark.system
def test_an_update_in_a_new_process_equals_one_in_the_same_and_holds_the_lock(place, capsys):
    learner = kcl.Learner.create(
        "net.keras", "ccl_fp_plus", input_range=(0, 1), freeze_backbone=False, min_steps=20
    )
    learner.learn("march")
    learner.save("model")
    learner.learn("april")
    finish(start("kcl.update", f"--model={place}/model", f"--data={place}/april", env=ONE_THREAD))
    assert_same_arrays(stored_state(kcl.Learner.load("model")), stored_state(learner))

    with FileLock(place / "model/.lock"):
        assert "Another process" in error_of(update.main, ["--model=model", "--data=check"], capsys)


@pytest.mark.parametrize("name", ["a\r=1+1.png", "\t=1+1.png"])
def test_a_files_name_stays_one_cell_of_text(name, place, capsys):
    run(update, capsys, *CREATE, "--data=march")
    next((place / "check").rglob("*.png")).rename(name)
    run(predict, capsys, "--model=model", "--output=labels.csv", name)
    with (place / "labels.csv").open(newline="") as file:
        _, row = csv.reader(file)
    assert row[0] == ("'" + name if name.startswith("\t") else name)


@pytest.mark.parametrize("flags", [[], ["--skip_unreadable"]])
def test_a_files_name_cannot_steer_the_terminal(flags, place, capsys):
    (place / "march/one/\x1b[2J.png").write_bytes(b"broken")
    update.main([*CREATE, "--data=march", *flags])
    printed = "".join(capsys.readouterr())
    assert "\x1b" not in printed
    assert r"\x1b[2J.png" in printed


def test_the_commands_correct_a_catalogue(place, capsys):
    def known():
        return [*map(json.loads, run(examples, capsys, "--model=model").splitlines())]

    run(update, capsys, *CREATE, "--sync=march")
    run(update, capsys, "--model=model", "--data=april")
    (place / "march/zero/0.png").unlink()
    assert "Removed (1)" in run(update, capsys, "--model=model", "--sync=march")
    run(update, capsys, "--model=model", "--unlearn_update=2")
    first, second, *_ = known()
    run(update, capsys, "--model=model", f"--relabel={first['id']},{second['id']}", "--to=odd")
    run(update, capsys, "--model=model", f"--unlearn={first['id']}")
    assert kcl.Learner.load("model").image_counts == {"one": 18, "two": 20, "zero": 19, "odd": 1}
    found = json.loads(run(examples, capsys, "--model=model", "--nearest=2", second["path"]))
    assert (len(found["nearest"]), found["nearest"][0]["label"]) == (2, "odd")

    run(update, capsys, "--model=model", "--false_alarms=0.5", "--confident_precision=0.9")
    table = run(predict, capsys, "--model=model", "--format=csv", "check")
    rows = list(csv.DictReader(table.splitlines()))
    assert {row["unknown"] for row in rows} == {"True", "False"}
    assert {row["confident"] for row in rows} == {"False"}  # a class of one photo counts in full
    run(update, capsys, "--model=model", "--forget=odd")
    table = run(predict, capsys, "--model=model", "--format=csv", "check")
    assert "True" in {row["confident"] for row in csv.DictReader(table.splitlines())}
    assert "precision 0.9" in run(evaluate, capsys, "--model=model")


def test_a_default_update_shows_each_pass_over_its_images(place, capsys, monkeypatch):
    ticks = itertools.count(step=3)
    monkeypatch.setattr(terminal, "time", types.SimpleNamespace(monotonic=lambda: next(ticks)))
    monkeypatch.setattr(reading, "_MOST_PASS_ROWS", 16)
    assert update.main([*CREATE, "--data=march"]) == 0
    shown = capsys.readouterr().err
    assert all(f"{title}, image " in shown for title in ("Checking", "Computing features"))


def test_without_the_extra_the_default_backbone_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    message = r'(?s)dinov2-small needs the pretrained extra.*backbone="patches"'
    with pytest.raises(kcl.InputError, match=message):
        kcl.Learner.create()
