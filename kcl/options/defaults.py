"""Where every default comes from.

A method's option has the default of its field. The `defaults` tables of the options class and of
its ancestors override that in the situations below, of which later ones win. What the user gives
overrides them all.

    online, offline, update   the protocol, whose own default is update in a Learner
    adapter                   adapter_rank is set
    run_on_photos             a run, unless its images are small and grey, permuted or rotated
    from_scratch              a Learner on a backbone that is not pretrained
    fine_tuning               a Learner that trains a pretrained backbone
    fine_tuning_run           a run that does so without a chosen rate: Adam, at a tenth of its rate
    adaptive                  the optimizer that results from all this is not sgd

A table's rate is for that table's optimizer. Under the other kind it is converted.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kcl.errors import InputError, did_you_mean
from kcl.options.fields import fields_of
from kcl.options.methods import MethodOptions
from kcl.options.network import BUILT_IN_BACKBONES, NetworkOptions
from kcl.options.registry import Entry, methods_with

Values = dict[str, Any]

VERSION = 2  # of these rules. A run records it, so that it can resume under those it began with.
RATES = ("learning_rate", "base_learning_rate")
OPTIMIZERS = ("optimizer", "base_optimizer")
_SGD_OVER_ADAM = 100  # the ratio of their usual rates


class Circumstances(NamedTuple):
    """What a look at a run's data and backbone has shown."""

    small_and_grey: bool = False  # as MNIST's images are
    pretrained: bool = False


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
    if "fine_tuning_run" in situations:
        values |= _for_fine_tuning(values, chosen)
    values |= rates_for(chosen, before=values)
    if {(values | chosen)[name] for name in OPTIMIZERS} - {"sgd", None}:
        values |= in_situation("adaptive")
    return values | {"protocol": protocol}


def _for_fine_tuning(values: Values, chosen: Values) -> Values:
    """A transformer's gradients differ so much in size that SGD wrecks it, or learns nothing."""
    gentle = values | {name: _rounded(values[name] / 10) for name in RATES if values[name]}
    if chosen.keys() & {*OPTIMIZERS, "momentum", "base_learning_rate"}:
        return gentle
    adam = {name: "adam" for name in OPTIMIZERS if values[name] == "sgd"}
    return gentle | rates_for(adam, before=gentle) | adam


def rates_for(chosen: Values, before: Values) -> Values:
    """Converts the rates of `before`, if other optimizers are chosen."""
    if not chosen.keys() & OPTIMIZERS:
        return {}
    after = before | chosen
    first = after["base_optimizer"] or after["optimizer"]
    rate = _converted(before["learning_rate"], before["optimizer"], to=after["optimizer"])
    base_rate = before["base_learning_rate"]
    if base_rate is not None:
        base_rate = _converted(base_rate, before["base_optimizer"] or before["optimizer"], to=first)
    elif (first == "sgd") != (after["optimizer"] == "sgd") and "learning_rate" not in chosen:
        base_rate = _converted(rate, after["optimizer"], to=first)
    return {"learning_rate": rate, "base_learning_rate": base_rate}


def _converted(rate: float, optimizer: str, to: str) -> float:
    if (optimizer == "sgd") == (to == "sgd"):
        return rate
    return _rounded(rate * _SGD_OVER_ADAM if to == "sgd" else rate / _SGD_OVER_ADAM)


def _rounded(rate: float) -> float:
    return float(f"{rate:.12g}")


def situations_of_run(
    found: Circumstances, scenario: str, network: NetworkOptions, chosen: Values
) -> list[str]:
    applying = {
        "run_on_photos": not found.small_and_grey and scenario != "domain_il",
        "fine_tuning_run": trains_pretrained(found, network) and "learning_rate" not in chosen,
    }
    return [situation for situation, applies in applying.items() if applies]


def trains_pretrained(found: Circumstances, network: NetworkOptions) -> bool:
    return found.pretrained and not network.freeze_backbone


def situations_of_learner(network: NetworkOptions) -> list[str]:
    if network.backbone_kind == "built in":
        return ["from_scratch"]
    return [] if network.freeze_backbone else ["fine_tuning"]


def network_for_run(method: Entry, found: Circumstances, values: Values) -> NetworkOptions:
    backbone = values.get("backbone", "mlp" if found.small_and_grey else "resnet18")
    frozen = method.options.freezes_pretrained and backbone not in BUILT_IN_BACKBONES
    return NetworkOptions.pick({"backbone": backbone, "freeze_backbone": frozen} | values)


def network_for_learner(values: Values) -> NetworkOptions:
    """A learner sees the whole photo, where a preset would crop it."""
    pretrained = NetworkOptions.pick(values).backbone_kind != "built in"
    return NetworkOptions.pick({"freeze_backbone": pretrained, "resize": "stretch"} | values)


def method_for_learner(network: NetworkOptions) -> str:
    return "discriminant" if network.freeze_backbone else "ccl_fp_plus"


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
