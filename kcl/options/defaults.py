"""Where every default comes from.

A method's option has the default of its field. The `defaults` tables of the options class and of
its ancestors override that in the situations below, of which later ones win. What the user gives
overrides them all.

    online, offline, update   the protocol, whose own default is update in a Learner
    adapter                   adapter_rank is set
    run_on_photos             a run on any data but MNIST
    from_scratch              a Learner on a backbone that is not pretrained
    fine_tuning               a Learner that trains a pretrained backbone
    adaptive                  the optimizer that results from all this is not sgd
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kcl.errors import InputError, did_you_mean
from kcl.options.fields import fields_of
from kcl.options.methods import MethodOptions
from kcl.options.network import BUILT_IN_BACKBONES, NetworkOptions
from kcl.options.registry import Entry, methods_with
from kcl.pipelines.paths import names_a_path

Values = dict[str, Any]


def resolve(method: Entry, chosen: Values, situations: Sequence[str] = ()) -> MethodOptions:
    """The method's options: those that the user has chosen, and defaults for the rest."""
    _refuse_unknown(method, chosen)
    return method.options(**defaults_of(method.options, chosen, situations) | chosen)


def defaults_of(
    options: type[MethodOptions], chosen: Values, situations: Sequence[str] = ()
) -> Values:
    """Every option's default, under the chosen protocol and adapter."""
    fields = fields_of(options)
    values = {name: field.default for name, field in fields.items()}
    protocol = fields["protocol"].check(chosen.get("protocol", values["protocol"]))
    adapter = ["adapter"] if chosen.get("adapter_rank") else []

    def in_situation(situation: str) -> Values:
        tables = (vars(ancestor).get("defaults", {}) for ancestor in reversed(options.__mro__))
        return {name: value for table in tables for name, value in table.get(situation, {}).items()}

    for situation in (protocol, *adapter, *situations):
        values |= in_situation(situation)
    optimizers = {(values | chosen)[name] for name in ("optimizer", "base_optimizer")}
    if optimizers - {"sgd", None}:
        values |= in_situation("adaptive")
    return values | {"protocol": protocol}


def situations_of_run(dataset: str) -> list[str]:
    return [] if is_mnist(dataset) else ["run_on_photos"]


def situations_of_learner(network: NetworkOptions) -> list[str]:
    if network.backbone_kind == "built in":
        return ["from_scratch"]
    return [] if network.freeze_backbone else ["fine_tuning"]


def network_for_run(method: Entry, dataset: str, values: Values) -> NetworkOptions:
    backbone = values.get("backbone", "mlp" if is_mnist(dataset) else "resnet18")
    frozen = method.options.freezes_pretrained and backbone not in BUILT_IN_BACKBONES
    return NetworkOptions.pick({"backbone": backbone, "freeze_backbone": frozen} | values)


def network_for_learner(values: Values) -> NetworkOptions:
    """A learner sees the whole photo, where a preset would crop it."""
    pretrained = NetworkOptions.pick(values).backbone_kind != "built in"
    return NetworkOptions.pick({"freeze_backbone": pretrained, "resize": "stretch"} | values)


def method_for_learner(network: NetworkOptions) -> str:
    return "discriminant" if network.freeze_backbone else "ccl_fp_plus"


def is_mnist(dataset: str) -> bool:
    """One of its family in tensorflow-datasets, or a file or folder of just such a name."""
    name = dataset.lower()
    if dataset != "mnist_sample" and names_a_path(dataset):
        return bool(re.fullmatch(r"(fashion.?|[ekq])?mnist(_sample)?", Path(name).stem))
    return "mnist" in name


def _refuse_unknown(method: Entry, chosen: Values) -> None:
    fields = fields_of(method.options)
    unknown = sorted(chosen.keys() - fields.keys())
    if not unknown:
        return
    name = unknown[0]
    owners = methods_with(name)
    if not owners:
        raise InputError(f"Unknown option {name}.{did_you_mean(name, fields)}")
    raise InputError(
        f"--{name} does not apply to {method.name}. "
        f"Remove it, or choose a method that has it: {', '.join(owners)}."
    )
