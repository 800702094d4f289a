"""The options of a Learner and of its updates."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

from kcl.errors import InputError
from kcl.options.closed_form import FecamOptions, RidgeOptions
from kcl.options.experiment import (
    DataOptions,
    ExecutionOptions,
    NetworkOptions,
    RunOptions,
    check_range,
)
from kcl.options.fields import Options, fields_of, option, redeclared
from kcl.options.methods import MethodOptions
from kcl.options.registry import Entry, find_method


@dataclass(frozen=True)
class UpdateOptions(Options):
    pixel_range: tuple[float, ...] | None = redeclared(DataOptions, "pixel_range")
    validation_fraction: float = option(
        0.0, "Hold out this share of each class to score the update.", at_least=0, below=1
    )
    max_forgetting: float | None = option(
        None,
        "Reject an update that costs the old classes more points than this.",
        at_least=0,
        at_most=100,
    )
    max_class_drop: float | None = option(
        None,
        "Reject an update that costs any one old class more points than this.",
        at_least=0,
        at_most=100,
    )
    min_new_accuracy: float | None = option(
        None,
        "Reject an update that leaves any new class below this accuracy, in percent.",
        at_least=0,
        at_most=100,
    )
    skip_unreadable: bool = option(False, "Leave out files that cannot be read, and list them.")
    dry_run: bool = option(False, "List the new and the known classes, and change nothing.")
    precision: str = redeclared(RunOptions, "precision")
    strategy: str = option(
        "single",
        "Train on one device, or on several of this machine.",
        choices=("single", "mirrored"),
    )
    devices: int | None = redeclared(ExecutionOptions, "devices")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("pixel_range", self.pixel_range)
        self.execution()

    def execution(self) -> ExecutionOptions:
        """An update is too short to repay XLA's compilation."""
        return ExecutionOptions(strategy=self.strategy, devices=self.devices, xla=False)


@dataclass(frozen=True)
class SaveOptions(Options):
    keep_versions: int | None = option(
        None, "Versions that the folder keeps from now on. At first it keeps 2.", at_least=1
    )


@dataclass(frozen=True)
class LearnerSettings:
    """What is chosen once, when a learner is created."""

    network: NetworkOptions
    method: Entry
    options: MethodOptions
    seed: int
    given: dict[str, Any]

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> "LearnerSettings":
        pretrained = NetworkOptions.pick(values).backbone_kind != "built in"
        network = NetworkOptions.pick({"freeze_backbone": pretrained} | values)
        network.check_applies(values)
        method = find_method(values.get("method") or _default_method(network, values))
        fallbacks: dict[str, Any] = {"protocol": "update"}
        if not pretrained:
            fallbacks |= method.options.from_scratch
        elif not network.freeze_backbone:
            fallbacks["learning_rate"] = 1e-4  # the usual rate would wreck what it has learned
        common = {"method", "seed", *fields_of(NetworkOptions)}
        of_method = {name: value for name, value in values.items() if name not in common}
        seed = RunOptions(seed=values.get("seed", 0)).seed
        return cls(network, method, method.make_options(of_method, fallbacks), seed, values)

    def for_first_update(self, changes: dict[str, Any]) -> "LearnerSettings":
        """FeCAM's options still choose it, if no method was named."""
        if self.given.get("method") or not self.network.freeze_backbone:
            return self
        return self.from_values(self.given | {name: changes[name] for name in _of_fecam(changes)})


def _default_method(network: NetworkOptions, values: dict[str, Any]) -> str:
    if not network.freeze_backbone:
        return "ccl_fp_plus"
    return "fecam" if _of_fecam(values) else "ridge"


def _of_fecam(values: dict[str, Any]) -> list[str]:
    """Those that only FeCAM takes, and its two classifiers."""
    names = fields_of(FecamOptions).keys() - fields_of(RidgeOptions).keys()
    names |= {"classifier"} if values.get("classifier") in ("covariance", "class_means") else set()
    return sorted(names & values.keys())


def options_for_update(
    method: Entry, current: MethodOptions, changes: dict[str, Any]
) -> MethodOptions:
    fields = fields_of(method.options)
    for name in changes.keys() & {"seed", *fields_of(NetworkOptions)}:
        raise InputError(f"{name} is chosen when a learner is created. Remove it here.")
    if method.name == "ridge" and (unused := _of_fecam(changes)):
        # A program from when FeCAM was the default may well pass them to every update.
        unused = [name for name in unused if changes[name] != getattr(current, name, None)]
        for name in unused:
            logging.getLogger("kcl").warning(f"{name} is FeCAM's, and {method.name} ignores it.")
        changes = {name: value for name, value in changes.items() if name not in unused}
    values = asdict(current)
    if changes.get("protocol", current.protocol) != current.protocol:
        # What the old protocol chose gives way to the new one's choice; what the user chose stays.
        usual = {n: field.default for n, field in fields.items()}
        usual |= method.options.defaults_for(values) | {"protocol": current.protocol}
        values = {n: v for n, v in values.items() if v != usual[n] or fields[n].rules.fixed}
    changed = method.make_options(values | changes)
    for name in changes:
        if fields[name].rules.fixed and getattr(changed, name) != getattr(current, name):
            raise InputError(
                f"{name} is {getattr(current, name)} for this learner, and cannot change."
            )
    return changed
