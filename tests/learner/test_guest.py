"""The library leaves its host program's settings alone."""

import os
import subprocess
import sys
import warnings

import keras
import pytest

import kcl
from tests.helpers import write_folder
from tests.learner.conftest import named, new_learner


def test_reading_a_folder_changes_no_warning_filter(tmp_path, monkeypatch):
    learner, folder = new_learner(), write_folder(tmp_path, *named(range(2), 3))
    learner.learn(named([3], 2))  # Keras's lazy imports add filters of their own
    changes = []
    monkeypatch.setattr(warnings, "_filters_mutated", lambda: changes.append(1))
    learner.learn(folder, dry_run=True)
    assert changes == []


@pytest.mark.system
def test_a_command_hides_no_module():
    code = (
        "import sys; sys.argv[0] = 'kcl'\n"
        "from kcl.backend.startup import import_tensorflow_quietly as load; load()\n"
        "assert sys.modules['sklearn'] and None not in sys.modules.values()"
    )
    host = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    subprocess.run([sys.executable, "-c", code], env=host, check=True)


@pytest.mark.system
def test_another_backend_is_named():
    done = subprocess.run(
        [sys.executable, "-c", "import kcl; kcl.Learner"],
        env=os.environ | {"KERAS_BACKEND": "openvino"},
        capture_output=True,
        text=True,
    )
    assert "Set KERAS_BACKEND=tensorflow" in done.stderr


def test_channels_first_is_named():
    keras.config.set_image_data_format("channels_first")
    try:
        with pytest.raises(kcl.InputError, match="channels_last"):
            kcl.Learner.create("mlp")
    finally:
        keras.config.set_image_data_format("channels_last")
