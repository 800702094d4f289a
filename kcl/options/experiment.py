"""Everything that defines a run: data, network, method and how it is executed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kcl.backend.machine import usable_cores
from kcl.errors import InputError
from kcl.options import defaults
from kcl.options.data import DataOptions
from kcl.options.execution import ExecutionOptions
from kcl.options.fields import Options, fields_of, option
from kcl.options.methods import MethodOptions
from kcl.options.network import NetworkOptions
from kcl.options.registry import METHODS, Entry, find_method


@dataclass(frozen=True)
class RunOptions(Options):
    method: str = option("ccl_fp_plus", "A method's name, or package.module:Class for your own.")
    seed: int = option(0, "Decides weights, order, memory and augmentation.", at_least=0)
    precision: str = option(
        "float32",
        "Of the backbone in training.",
        choices=("float32", "mixed_bfloat16", "mixed_float16"),
    )
    init_from: str | None = option(None, "A run directory whose finished base task to start from.")
    evaluate_every: int | None = option(
        None, "Also score every so many steps, for anytime and worst-case accuracy.", at_least=1
    )


GROUPS: tuple[type[Options], ...] = (RunOptions, DataOptions, NetworkOptions, ExecutionOptions)
COMMON_FIELDS = {name: field for group in GROUPS for name, field in fields_of(group).items()}


def check_scenario(method: Entry, scenario: str, stream: str) -> None:
    if scenario not in method.options.scenarios:
        able = [name for name, entry in METHODS.items() if scenario in entry.options.scenarios]
        raise InputError(
            f"{method.name} needs new classes in each task, but {stream} brings classes back.\n"
            f"Use --stream=split, or one of {', '.join(able)}."
        )


@dataclass(frozen=True)
class Given:
    """Objects from a caller in Python, for which the options hold just a name."""

    method: Entry | None = None
    backbone: Any = None
    tasks: Sequence[Any] | None = None
    custom_objects: dict[str, Any] | None = None

    def find_method(self, name: str) -> Entry:
        return self.method if self.method and self.method.name == name else find_method(name)


@dataclass(frozen=True)
class ExperimentOptions:
    run: RunOptions
    data: DataOptions
    network: NetworkOptions
    execution: ExecutionOptions
    method: Entry
    options: MethodOptions
    given: Given
    chosen: Mapping[str, Any] = field(compare=False)  # the values that flags have given

    @classmethod
    def from_values(
        cls, values: dict[str, Any], given: Given, found: defaults.Circumstances
    ) -> "ExperimentOptions":
        run = RunOptions.pick(values)
        data = DataOptions.resolved(values)
        method = given.find_method(run.method)
        check_scenario(method, data.scenario, f"--stream={data.stream}")
        network = defaults.network_for_run(method, found, values)
        chosen = {name: value for name, value in values.items() if name not in COMMON_FIELDS}
        situations = defaults.situations_of_run(found, data.scenario, network, chosen)
        return cls(
            run=run,
            data=data,
            network=network,
            execution=ExecutionOptions.pick(values),
            method=method,
            options=defaults.resolve(method, chosen, situations),
            given=given,
            chosen=values,
        )

    def __post_init__(self) -> None:
        if not self.options.compiles and (self.execution.xla or self.execution.tpu):
            raise InputError(
                f"XLA cannot compile {self.run.method}'s step. Run it without --xla or a TPU."
            )

    def with_values(self, values: dict[str, Any]) -> "ExperimentOptions":
        """Returns it with other values for some options of the network or the method."""
        of_network = {name: values[name] for name in values.keys() & fields_of(NetworkOptions)}
        of_method = {name: values[name] for name in values.keys() - of_network.keys()}
        return replace(
            self,
            network=replace(self.network, **of_network),
            options=replace(self.options, **of_method),
        )

    def thread_pools(self) -> tuple[int, int]:
        """Threads for one operation, and operations at once. Unset ones are chosen by rule."""
        cores = usable_cores()
        if self.network.backbone == "mlp":  # its operations are too short to be worth sharing out
            threads = 1
            parallel_ops = 1
        elif self.network.freeze_backbone or cores == 1:  # a forward pass is one chain
            threads = cores
            parallel_ops = 1
        else:  # the teacher runs beside the student, and a layer's two gradients side by side
            threads = cores // 2
            parallel_ops = 2
        return self.execution.threads or threads, self.execution.parallel_ops or parallel_ops

    def settings(self) -> dict[str, Any]:
        """The experimental settings: all that can change a result by more than rounding."""
        groups = (self.run, self.data, self.network, self.options)
        return {name: value for group in groups for name, value in vars(group).items()}
