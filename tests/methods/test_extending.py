import re

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import ROOT, results_of, tiny_flags
from tests.methods.test_contract import BUDGET, check_contract


@pytest.fixture
def documented_method(tmp_path, monkeypatch):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    (tmp_path / "anchored.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    return "anchored:Anchored"


def test_the_documented_method_gets_flags_resuming_and_curves(documented_method, tiny, tmp_path):
    more = (documented_method, *BUDGET, "--drift_weight=0.5")
    check_contract(lambda folder: tiny_flags(tiny, folder, *more), tmp_path)
    assert results_of(tmp_path / "unbroken")["settings"]["drift_weight"] == 0.5
    events = EventAccumulator(str(tmp_path / "unbroken/tensorboard")).Reload()
    assert "loss/drift" in events.Tags()["tensors"]
