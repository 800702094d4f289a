import runpy

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.system


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def test_compare_methods(tutorial, tmp_path):
    results = tutorial("compare_methods")["results"].values()
    finetune, er, _ = (result.scores["class_il"]["average_accuracy"] for result in results)
    assert er > finetune + 30
    assert (tmp_path / "anytime.png").read_bytes().startswith(b"\x89PNG")


def test_write_a_method(tutorial):
    result = tutorial("write_a_method")["result"]
    assert result.scores["class_il"]["average_accuracy"] > 70
    assert result.settings["drift_weight"] == 0.1
    assert len((ROOT / "examples/write_a_method.py").read_text().splitlines()) < 40


def test_add_classes(tutorial, tmp_path):
    assert tutorial("add_classes")["accuracy"] > 80
    assert (tmp_path / "serving/1/saved_model.pb").exists()


def test_grow_a_network(tutorial, tmp_path, capsys):
    result = tutorial("grow_a_network")["result"]
    assert result.scores["class_il"]["average_accuracy"] > 70
    assert "(1, 500)" in capsys.readouterr().out
    assert (tmp_path / "exported/model.keras").exists()
