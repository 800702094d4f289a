"""No rename and no better default can change what a stored file means."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

import kcl
from kcl.experiments.run_directory import RunDirectory
from kcl.methods import variables
from kcl.methods.replay.ccl_fp_plus import CclFpPlus
from kcl.options.fields import redeclared
from kcl.options.registry import METHODS, Entry
from kcl.store import migrations
from kcl.train import read_experiment
from tests.helpers import build_run, tiny_flags
from tests.stored.make import option_names

STORED = Path(__file__).parent
PARTS = {
    "ridge": ["--adapter_rank=2", "--freeze_backbone"],
    "ranpac": ["--projection_width=4"],
    "anacp": ["--projection_width=4"],
    "er": ["--mask_absent_classes", "--weight_averaging=0.1", "--classifier=ridge"],
    "muc": ["--outside_dataset=mnist_sample"],
    "abd": ["--generator_width=2"],
}


@pytest.mark.parametrize("name", METHODS)
def test_no_stored_name_comes_from_an_attribute(
    name, tiny, own_backbone, transformer, tmp_path, monkeypatch
):
    backbone = transformer if name == "l2p" else own_backbone()
    flags = tiny_flags(tiny, tmp_path, name, *backbone, *PARTS.get(name, []))
    method = build_run(flags).method
    before = list(variables.all_variables(method))
    renamed = [(f"renamed_{attribute}", part) for attribute, part in variables.parts_of(method)]
    monkeypatch.setattr(variables, "parts_of", lambda _: renamed)
    assert list(variables.tracked_variables(method)) == [
        n for n in before if n in method.state_names
    ]
    assert list(variables.all_variables(method)) == before


def test_an_option_that_came_after_the_newest_format_has_a_frozen_value():
    then = json.loads((STORED / "v3/options.json").read_text())
    then = json.loads((STORED / "v4/options.json").read_text()) | then
    frozen = {name for table in migrations.OPTIONS_LACKING_IN_FORMAT.values() for name in table}
    frozen.add("loss_classes")  # method_options derives it from the protocol
    now = option_names()
    for group, names in then.items():
        assert set(now[group]) - set(names) <= frozen, "Add it to OPTIONS_LACKING_IN_FORMAT."


def test_a_better_default_does_not_reach_a_stored_run(monkeypatch):
    @dataclass(frozen=True)
    class Improved(CclFpPlus.options_class):
        warmup_steps: int = redeclared(kcl.MethodOptions, "warmup_steps", 50)

    monkeypatch.setattr(CclFpPlus, "options_class", Improved)
    entry = Entry("ccl_fp_plus", CclFpPlus)
    stored = json.loads((STORED / "v1/finished/run.json").read_text())["settings"]
    assert "warmup_steps" not in stored
    assert entry.options().warmup_steps == 50
    assert migrations.run_settings(stored, entry)["warmup_steps"] == 0


@pytest.mark.parametrize(
    ("flags", "former"),
    [
        (["er", "--optimizer=adam"], {"loss_classes": "all"}),
        (["pass"], {"loss_classes": "all", "prototype_weight": 10.0}),
        (["napa_vq"], {"loss_classes": "all", "prototype_weight": 10.0, "coding_init": "random"}),
        (["ewc"], {"loss_classes": "all", "consolidation_weight": 1000.0}),
    ],
)
def test_a_run_of_format_2_keeps_the_defaults_that_it_began_with(flags, former, tiny, tmp_path):
    def experiment(*more):
        return read_experiment(tiny_flags(tiny, tmp_path, *flags, *more))[0]

    settings = experiment().settings() | former
    assert settings != experiment().settings()
    stored = json.loads((STORED / "v2/finished/run.json").read_text())
    stored["settings"] = {name: settings[name] for name in settings.keys() - {"loss_classes"}}
    for name in ("run.json", "results.json"):
        (tmp_path / name).write_text(json.dumps(stored))
    assert RunDirectory(tmp_path).check_settings(experiment()).settings() == settings
    with pytest.raises(kcl.InputError, match="loss_classes was all"):
        RunDirectory(tmp_path).check_settings(experiment("--loss_classes=seen"))
