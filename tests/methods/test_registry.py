"""A method is one file and one line of the registry."""

import inspect

import pytest

from kcl.methods.base import Method
from kcl.options import registry
from kcl.options.defaults import resolve
from kcl.train import main, read_experiment
from tests.helpers import ROOT

SITUATIONS = {
    "online",
    "offline",
    "update",
    "adapter",
    "adaptive",
    "run_on_photos",
    "from_scratch",
    "fine_tuning",
    "fine_tuning_run",
}


@pytest.mark.parametrize("name", registry.METHODS)
def test_a_methods_options_stand_in_its_file_and_its_defaults_name_them(name):
    entry = registry.METHODS[name]
    if entry.options is not Method.options_class:
        assert inspect.getfile(entry.options) == inspect.getfile(entry.method_class())
    for ancestor in entry.options.__mro__:
        for situation, values in vars(ancestor).get("defaults", {}).items():
            assert situation in SITUATIONS
            assert values.keys() <= entry.options.__dataclass_fields__.keys()


def test_every_file_of_a_family_is_a_registered_method():
    families = ("replay", "exemplar_free", "closed_form")
    files = {path for name in families for path in ROOT.glob(f"kcl/methods/{name}/[!_]*.py")}
    registered = {inspect.getfile(entry.method_class()) for entry in registry.METHODS.values()}
    assert files
    assert set(map(str, files)) <= registered


def test_the_names_read_from_the_source_are_those_of_the_options():
    assert registry.option_names_of_any_method() == registry.fields_of_any_method().keys()


def test_later_situations_and_the_users_choice_override_a_default():
    ridge = registry.METHODS["ridge"]
    update = {"protocol": "update"}
    assert not resolve(ridge, {}).square_roots
    assert resolve(ridge, update).square_roots
    assert not resolve(ridge, update, ["from_scratch"]).square_roots
    assert resolve(ridge, update | {"square_roots": True}, ["from_scratch"]).square_roots


@pytest.mark.parametrize("method", ["simplecil", "fecam", "ridge", "ranpac", "anacp"])
def test_every_closed_form_method_freezes_a_pretrained_backbone_in_a_run(method):
    experiment, _ = read_experiment([f"--method={method}", "--dataset=x", "--backbone=hf://a/b"])
    assert experiment.network.freeze_backbone


def test_help_adds_the_flags_and_defaults_of_the_named_method(capsys):
    assert main(["--help"]) == 0
    common = capsys.readouterr().out
    assert "--learning_rate=0.1 " in common
    assert "--neighbours" not in common
    assert main(["--method=napa_vq", "--help"]) == 0
    of_method = capsys.readouterr().out
    assert "--learning_rate=0.0001 " in of_method
    assert "--neighbours=15 " in of_method
