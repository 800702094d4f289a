import re

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import ROOT, results_of, tiny_flags, train
from tests.methods.test_contract import BUDGET, check_contract


@pytest.fixture
def documented_method(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    (tmp_path / "anchored.py").write_text("\n".join(blocks))
    monkeypatch.syspath_prepend(tmp_path)
    return "anchored:Anchored"


def test_the_documented_method_gets_flags_resuming_and_curves(documented_method, tiny, tmp_path):
    more = (documented_method, *BUDGET, "--drift_weight=0.5")
    check_contract(lambda folder: tiny_flags(tiny, folder, *more), tmp_path)
    assert results_of(tmp_path / "unbroken")["settings"]["drift_weight"] == 0.5
    events = EventAccumulator(str(tmp_path / "unbroken/tensorboard")).Reload()
    assert "loss/drift" in events.Tags()["tensors"]


@pytest.mark.usefixtures("documented_method")
def test_the_documented_step_learns(tiny, tmp_path):
    results = train(
        tiny_flags(tiny, tmp_path / "run", "anchored:Sharp", "--tasks=1", "--epochs=10")
    )
    assert results["class_il"]["final_accuracy"] > 50


@pytest.mark.usefixtures("documented_method")
def test_the_documented_adapter_learns_on_a_backbone_that_stays(tiny, tmp_path):
    more = ("--tasks=1", "--epochs=20", "--backbone=mlp", "--width=64")
    flags = tiny_flags(tiny, tmp_path / "run", "anchored:Adapted", *more)
    assert train(flags)["class_il"]["final_accuracy"] > 50
