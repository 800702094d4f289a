import re
import shlex
from importlib import import_module

import keras
import pytest

import kcl
from tests.helpers import ROOT, write_folder
from tests.learner.conftest import named, small_network

PRESET = "hf://timm/resnet18.a1_in1k"

pytestmark = pytest.mark.system


def blocks(language):
    pages = ("production", "corrections", "exports", "learner-options")
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def test_the_walk_through_runs_with_a_local_backbone_for_the_preset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_network().save("net.keras")
    keras.Sequential([small_network(), keras.layers.Dense(2)]).save("classifier.keras")
    write_folder(tmp_path / "photos/march", *named(range(2), 30))
    write_folder(tmp_path / "photos/april", *named([4], 30))

    names = {"class_names": ["zero", "one"]}
    for block in blocks("python"):
        local = re.sub(r"create\((?=\)|method)", f'create("{PRESET}", ', block).replace(", )", ")")
        exec(local.replace(f'"{PRESET}"', '"net.keras", input_range=(0, 1)'), names)
    # One image was relabelled. Another was removed, and stayed out when its folder came again.
    assert kcl.Learner.load("state").image_counts == {"one": 28, "zero": 30, "roses": 1}
    assert (tmp_path / "phone/class_names.json").read_text() == '["one", "zero", "roses", "four"]'

    for line in "".join(blocks("sh")).splitlines():
        _, command, *flags = shlex.split(
            line.replace("--new", "--backbone=net.keras --input_range=0,1")
        )
        assert import_module(f"kcl.{command}").main(flags) == 0, line
    assert (tmp_path / "serving/2/saved_model.pb").exists()
    assert kcl.Learner.load("model").class_names == ["one", "zero"]
