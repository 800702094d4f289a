"""The options that say where and how a run computes."""

from dataclasses import dataclass

from kcl.errors import InputError
from kcl.options.fields import Options, option


@dataclass(frozen=True)
class ExecutionOptions(Options):
    """These change a result by float rounding at most. Unset ones are chosen by rule."""

    run_dir: str | None = option(None, "Unset, runs/FLAGFILE/METHOD/seedSEED.")
    data_dir: str | None = option(None, "Where tensorflow-datasets keeps its data.")
    import_module: tuple[str, ...] = option((), "Modules that register your own Keras layers.")
    feature_cache: bool = option(
        True, "Keep a frozen, pretrained backbone's features on disk, for later runs."
    )
    checkpoint_minutes: float = option(3.0, "Between checkpoints within a task.", at_least=0)
    strategy: str = option(
        "auto",
        "auto is multi_worker under TF_CONFIG, mirrored if each of several GPUs gets 64 images a "
        "step, else single.",
        choices=("auto", "single", "mirrored", "multi_worker", "tpu"),
    )
    devices: int | None = option(
        None, "For mirrored: how many GPUs or, with none, logical CPUs.", at_least=1, at_most=64
    )
    tpu: str | None = option(None, "For tpu: its name or address, or local.")
    xla: bool | None = option(None, "Compile the step with XLA.")
    deterministic: bool = option(False, "Repeatable kernels on a GPU, without XLA.")
    tf32: bool | None = option(None, "Let a GPU multiply in TensorFloat-32, as it does if unset.")
    onednn: bool | None = option(None, "Use oneDNN's CPU kernels.")
    threads: int | None = option(None, "CPU threads for one operation.", at_least=1, at_most=1024)
    parallel_ops: int | None = option(
        None, "Operations at once, on a single CPU device.", at_least=1, at_most=1024
    )
    steps_per_call: int | None = option(
        None, "Steps between two returns to Python.", at_least=1, at_most=10_000
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.strategy == "tpu") != bool(self.tpu):
            raise InputError("--strategy=tpu and --tpu=NAME_OR_ADDRESS go together. Give both.")
        if self.deterministic and self.xla:
            raise InputError("--deterministic runs without XLA. Remove --xla.")
        if self.devices and self.strategy != "mirrored":
            raise InputError("--devices applies to --strategy=mirrored alone. Give both.")
