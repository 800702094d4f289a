"""The options of a Learner and of its updates."""

from dataclasses import asdict, dataclass
from typing import Any

from kcl.errors import InputError
from kcl.options import defaults
from kcl.options.data import DataOptions
from kcl.options.execution import ExecutionOptions
from kcl.options.experiment import RunOptions
from kcl.options.fields import Options, check_range, fields_of, option, redeclared
from kcl.options.methods import MethodOptions
from kcl.options.network import NetworkOptions
from kcl.options.registry import Entry, find_method

DEFAULT_BACKBONE = "hf://facebook/dinov2-small"
TABLE_OPTIONS = ("path_column", "label_column", "images_dir")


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
    dry_run: bool = option(False, "Say what would change, and change nothing.")
    precision: str = redeclared(RunOptions, "precision")
    strategy: str = option(
        "single",
        "Train on one device, or on several of this machine.",
        choices=("single", "mirrored"),
    )
    devices: int | None = redeclared(ExecutionOptions, "devices")
    path_column: str | None = redeclared(DataOptions, "path_column")
    label_column: str | None = redeclared(DataOptions, "label_column")
    images_dir: str | None = redeclared(DataOptions, "images_dir")
    group_column: str | None = option(
        None, "A table's column that names what photos come from, such as a video or a patient."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("pixel_range", self.pixel_range)
        self.execution()

    def of_tables(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*TABLE_OPTIONS, "group_column")}

    def execution(self) -> ExecutionOptions:
        """An update is too short to repay XLA's compilation."""
        return ExecutionOptions(strategy=self.strategy, devices=self.devices, xla=False)


@dataclass(frozen=True)
class SaveOptions(Options):
    keep_versions: int | None = option(
        None, "Versions that the folder keeps from now on. At first it keeps 10.", at_least=1
    )


@dataclass(frozen=True)
class Thresholds(Options):
    false_alarms: float = option(
        0.05, "The share of known classes' images that may be called unknown.", above=0, below=1
    )
    precision: float | None = option(
        None, "How often a label that is called confident must be right.", above=0, at_most=1
    )


@dataclass(frozen=True)
class LearnerNetworkOptions(NetworkOptions):
    """For the help of `kcl update`, where another backbone is the default."""

    backbone: str = option(
        DEFAULT_BACKBONE, "A keras-hub preset, a .keras file, patches, resnet18 or mlp."
    )


@dataclass(frozen=True)
class CreationOptions(Options):
    keep_features: bool = option(
        True, "Keep each image's features and path, and not only its digests."
    )


@dataclass(frozen=True)
class LearnerSettings:
    """What is chosen once, when a learner is created."""

    network: NetworkOptions
    method: Entry
    options: MethodOptions
    seed: int
    keep_features: bool

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> "LearnerSettings":
        network = defaults.network_for_learner(values)
        method = find_method(values.get("method") or defaults.method_for_learner(network))
        return cls.of(network, method, values)

    @classmethod
    def of(
        cls, network: NetworkOptions, method: Entry, values: dict[str, Any]
    ) -> "LearnerSettings":
        network.check_applies(values)
        common = {"method", "seed", "keep_features", *fields_of(NetworkOptions)}
        chosen = {name: value for name, value in values.items() if name not in common}
        situations = defaults.situations_of_learner(network)
        keep_features = CreationOptions.pick(values).keep_features
        if not keep_features and "random_layer" in fields_of(method.options):
            chosen["random_layer"] = 0  # its sums are made from the rows' features
        return cls(
            network=network,
            method=method,
            options=defaults.resolve(method, {"protocol": "update"} | chosen, situations),
            seed=RunOptions(seed=values.get("seed", 0)).seed,
            keep_features=keep_features,
        )


def options_for_update(
    method: Entry, current: MethodOptions, changes: dict[str, Any]
) -> MethodOptions:
    """The learner's options with the changes that an update asks for."""
    fields = fields_of(method.options)
    at_creation = sorted(changes.keys() & {"seed", "keep_features", *fields_of(NetworkOptions)})
    if at_creation:
        raise InputError(f"{at_creation[0]} is chosen when a learner is created. Remove it here.")
    kept = asdict(current)
    if changes.get("protocol", current.protocol) != current.protocol:
        # What the old protocol chose gives way to the new one's choice; what the user chose stays.
        usual = defaults.defaults_of(method.options, kept)
        kept = {
            name: value
            for name, value in kept.items()
            if value != usual[name] or fields[name].rules.fixed
        }
    elif changes.keys() & defaults.OPTIMIZERS:
        kept |= defaults.rates_for(changes, before=kept)
    changed = defaults.resolve(method, kept | changes)
    for name in changes:
        if fields[name].rules.fixed and getattr(changed, name) != getattr(current, name):
            raise InputError(
                f"{name} is {getattr(current, name)} for this learner, and cannot change."
            )
    return changed
