"""What needs no network imports no TensorFlow, and the library does not let it talk."""

import os
import subprocess
import sys

import pytest

import kcl
from kcl import update
from kcl.store.versions import Store
from tests.helpers import ROOT, error_of, not_on_tensorflow_2_20
from tests.learner.conftest import assert_alike, named, taught

COMMANDS = """
import sys
from kcl import evaluate, info, predict, update

model = "--model=" + sys.argv[1]
assert info.main([model]) == 0
assert update.main([model, "--rename=one", "--to=uno"]) == 0
assert update.main([model, "--roll_back"]) == 0
for command, flags in [
    (update, [model, "--rename=one", "--to=zero"]),
    (update, [model, "--data=missing"]),
    (update, [model, "--data=.", "--new"]),
    (update, ["--model=missing", "--data=."]),
    (update, ["--model=missing", "--forget=one"]),
    (update, [model, "--forget=one", "--version=99"]),
    (predict, ["--model=missing", "."]),
    (predict, [model, "missing.jpg"]),
    (evaluate, ["--model=missing"]),
]:
    assert command.main(flags) == 2, flags
    assert not {"tensorflow", "keras"} & sys.modules.keys(), flags
"""

PROGRAM = """
import kcl

learner = kcl.run(preset="quickstart", train_images_per_task=40, verbose=False).learner
"""


def test_commands_that_need_no_network_import_no_tensorflow(tmp_path):
    taught(named(range(2), 4)).save(tmp_path / "model")
    subprocess.run([sys.executable, "-c", COMMANDS, tmp_path / "model"], cwd=tmp_path, check=True)


@pytest.mark.system
@not_on_tensorflow_2_20
def test_from_python_tensorflow_prints_nothing():
    host = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=host, cwd=ROOT, capture_output=True, check=True
    )
    assert done.stderr == b""


def test_the_commands_rename_stores_what_a_learners_does(tmp_path, capsys):
    learner = taught(named(range(3), 6))
    learner.forget("zero")
    for name in ("by_command", "in_python"):
        learner.save(tmp_path / name)
    flags = [f"--model={tmp_path / 'by_command'}", "--rename=one"]
    assert "already" in error_of(update.main, [*flags, "--to=two"], capsys)
    assert update.main([*flags, "--to=uno", "--keep_versions=1"]) == 0
    learner.rename("one", "uno")
    learner.save(tmp_path / "in_python", keep_versions=1)

    def described(name):
        [version] = Store(tmp_path / name).versions()
        stored = version.as_written()
        del stored["revision"], stored["digests"], stored["history"][-1]["time"]
        return stored, list(stored["image_counts"])

    assert described("by_command") == described("in_python")
    assert_alike(kcl.Learner.load(tmp_path / "by_command"), learner)
