"""Everything that defines a run: data, network, method and how it is executed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kcl.backend.machine import usable_cores
from kcl.errors import InputError, did_you_mean
from kcl.options.fields import Options, fields_of, option
from kcl.options.methods import MethodOptions
from kcl.options.registry import METHODS, Entry, find_method
from kcl.pipelines.limits import LIMITS
from kcl.pipelines.paths import names_a_path

OWN_TASKS = "a list of tasks"  # the name of such a data set
_BUILT_IN = ("mlp", "resnet18", "patches")


def check_range(name: str, value: tuple[float, ...] | None) -> None:
    if value is not None and not (len(value) == 2 and value[0] < value[1]):
        raise InputError(f"--{name} must be a low and a high value, such as 0,1. Received {value}.")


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


@dataclass(frozen=True)
class DataOptions(Options):
    dataset: str = option(
        "", "A tensorflow-datasets name, mnist_sample, a folder of classes or an .npz file."
    )
    stream: str = option(
        "split",
        "split gives each task classes of its own, and blurry mixes in some of the others'. "
        "permuted and rotated give each task all classes under a transformation of its own. "
        "folders makes a task of each subfolder of dataset.",
        choices=("split", "blurry", "permuted", "rotated", "folders"),
    )
    tasks: int = option(
        5, "Equal tasks, not counting a base task.", at_least=1, at_most=LIMITS["tasks"]
    )
    task_sizes: tuple[int, ...] | None = option(
        None, "The number of classes in each task, in place of equal tasks.", at_least=1
    )
    base_classes: int | None = option(None, "Start with a base task of this many.", at_least=1)
    class_order_seed: int | None = option(None, "Shuffle the order of the classes.", at_least=0)
    class_order: tuple[str, ...] | None = option(
        None, "The names of the classes, in their order of arrival.", names=True
    )
    classes: int | None = option(None, "Use only the first classes in that order.", at_least=1)
    blur: float = option(
        0.1, "For blurry: the share of a task's images from other tasks.", at_least=0, below=1
    )
    imbalance: float | None = option(
        None, "A long tail: the last class's images over the first's.", above=0, at_most=1
    )
    shots: int | None = option(None, "Images a class, after the first task.", at_least=1)
    train_images_per_task: int | None = option(None, "Train on a random sample.", at_least=1)
    test_images_per_task: int | None = option(None, "Evaluate on a random sample.", at_least=1)
    validation_fraction: float = option(
        0.0, "Hold out this share of the training data and evaluate on it.", at_least=0, below=1
    )
    pixel_range: tuple[float, ...] | None = option(
        None, "Black and white in images that are not 8-bit, such as 0,1 or 0,4095."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("pixel_range", self.pixel_range)
        if not self.dataset:
            raise InputError("No data set is named. Give --dataset, or try --preset=quickstart.")
        ignored = ["base_classes", "task_sizes"] if self.scenario == "domain_il" else []
        if self.cut_by_user:
            ignored = ["base_classes", "task_sizes", "class_order", "class_order_seed", "classes"]
        where = "tasks of your own" if self.dataset == OWN_TASKS else f"--stream={self.stream}"
        for name in ignored:
            if getattr(self, name) is not None:
                raise InputError(f"--{name} does not apply to {where}. Remove it.")
        if self.dataset == OWN_TASKS and self.scenario == "domain_il":
            raise InputError(f"--stream={self.stream} does not apply to {where}. Remove it.")

    @classmethod
    def resolved(cls, values: dict[str, Any]) -> "DataOptions":
        """Named sizes and a named order take the place of a flagfile's rules for them."""
        if sizes := values.get("task_sizes"):
            values = values | {"tasks": len(sizes), "base_classes": None}
        return cls.pick(values | ({"class_order_seed": None} if values.get("class_order") else {}))

    def check_applies(self, given: dict[str, Any]) -> None:
        """Refuse an option that this stream would ignore."""
        rivals = {"tasks": "task_sizes", "base_classes": "task_sizes"}
        for name, rival in (rivals | {"class_order_seed": "class_order"}).items():
            if getattr(self, rival) and name in given and given[name] != getattr(self, name):
                raise InputError(f"--{name} contradicts --{rival}. Remove one of them.")
        if "blur" in given and self.stream != "blurry":
            raise InputError("--blur applies to --stream=blurry alone. Give both.")

    @property
    def is_mnist(self) -> bool:
        """One of its family in tensorflow-datasets, or a file or folder of just such a name."""
        name = self.dataset.lower()
        if self.dataset != "mnist_sample" and names_a_path(self.dataset):
            return bool(re.fullmatch(r"(fashion.?|[ekq])?mnist(_sample)?", Path(name).stem))
        return "mnist" in name

    @property
    def cut_by_user(self) -> bool:
        return self.stream == "folders" or self.dataset == OWN_TASKS

    @property
    def scenario(self) -> str:
        """As far as the options say. Tasks of the user's own may turn out to share classes."""
        kinds = {"blurry": "blurry", "permuted": "domain_il", "rotated": "domain_il"}
        return kinds.get(self.stream, "class_il")


@dataclass(frozen=True)
class NetworkOptions(Options):
    backbone: str = option(
        "resnet18",
        "mlp (the default for MNIST), resnet18, patches, a .keras file, or a keras-hub "
        "preset such as hf://timm/resnet18.a1_in1k.",
    )
    width: int | None = option(
        None,
        "Units of mlp (100), first filters of resnet18 (64), or filters of patches (128).",
        at_least=1,
        at_most=8192,
    )
    stem: str | None = option(
        None,
        "Of resnet18: 3x3, or 7x7 with pooling. Unset, small up to 64 pixels.",
        choices=("small", "imagenet"),
    )
    kernel_init: str = option(
        "uniform",
        "Of resnet18: uniform in 1/sqrt(fan in), or normal with variance 2/fan out.",
        choices=("uniform", "normal"),
    )
    final_relu: bool = option(True, "Of resnet18: false lets features be negative, as for ucir.")
    freeze_backbone: bool = option(False, "Train the classifier alone. patches is always frozen.")
    image_size: int | None = option(
        None,
        "Side of the network's input. Unset, the backbone's own, or the data's up to 224 "
        "(64 for patches).",
        at_least=1,
        at_most=2048,
    )
    resize: str | None = option(
        None,
        "For images of another size: stretch them; crop the central square; crop_margin, the "
        "central 224/256 of that; or crop_only, without scaling. Unset, a preset's own "
        "or stretch.",
        choices=("stretch", "crop", "crop_margin", "crop_only"),
    )
    interpolation: str | None = option(
        None, "For resizing. Unset, a preset's own or bilinear.", choices=("bilinear", "bicubic")
    )
    pooling: str | None = option(
        None,
        "Of a backbone that gives tokens: take the first, or their mean. Unset, the first, or "
        "for Swin the mean.",
        choices=("first", "mean"),
    )
    input_range: tuple[float, ...] | None = option(
        None, "Black and white as your own backbone takes them, such as 0,255."
    )
    pixel_mean: tuple[float, ...] = option((0.0,), "Subtracted from each channel, in 0..1.")
    pixel_std: tuple[float, ...] = option((1.0,), "Divides each channel after that.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("input_range", self.input_range)
        if self.backbone == "patches":
            object.__setattr__(self, "freeze_backbone", True)
        if self.backbone_kind == "built in" and self.backbone not in _BUILT_IN:
            raise InputError(
                f"Unknown backbone {self.backbone!r}.{did_you_mean(self.backbone, _BUILT_IN)} Give "
                "mlp, resnet18, patches, a .keras file, or a preset such as "
                "hf://timm/resnet18.a1_in1k."
            )
        if self.backbone_kind == "file" and self.input_range is None:
            raise InputError(
                "State the pixel range that your backbone takes: set input_range to 0,255 or 0,1 "
                "or -1,1. With pixel_mean and pixel_std, that is 0,1."
            )

    @property
    def backbone_kind(self) -> str:
        if "://" in self.backbone:
            return "preset"
        if self.backbone in _BUILT_IN:
            return "built in"
        written_as_path = re.search(r"(?i)[/\\]|\.(keras|h5|hdf5|pb)$", self.backbone)
        return "file" if written_as_path or names_a_path(self.backbone) else "built in"

    def check_applies(self, given: Iterable[str]) -> None:
        """Refuse an option that this backbone would ignore."""
        of_resnet = {"stem", "kernel_init", "final_relu"}
        ignored = {
            "preset": {"width", *of_resnet, "input_range", "pixel_mean", "pixel_std"},
            "file": {"width", *of_resnet},
            "resnet18": {"input_range", "pooling"},
            "mlp": {"input_range", "pooling", *of_resnet},
            "patches": {"input_range", "pooling", *of_resnet, "pixel_mean", "pixel_std"},
        }[self.backbone if self.backbone_kind == "built in" else self.backbone_kind]
        for name in sorted(ignored.intersection(given)):
            raise InputError(f"--{name} does not apply to the backbone {self.backbone}. Remove it.")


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

    @classmethod
    def from_values(cls, values: dict[str, Any], given: Given) -> "ExperimentOptions":
        run, data = RunOptions.pick(values), DataOptions.resolved(values)
        digits, method = data.is_mnist, given.find_method(run.method)
        check_scenario(method, data.scenario, f"--stream={data.stream}")
        of_method = {name: value for name, value in values.items() if name not in COMMON_FIELDS}
        augmentation = "none" if digits else method.options.usual_augmentation
        network: dict[str, Any] = {
            "backbone": values.get("backbone", "mlp" if digits else "resnet18")
        }
        if method.options.freezes_pretrained and network["backbone"] not in _BUILT_IN:
            network["freeze_backbone"] = True
        return cls(
            run,
            data,
            NetworkOptions.pick(network | values),
            ExecutionOptions.pick(values),
            method,
            method.make_options(of_method, {"augmentation": augmentation}),
            given,
        )

    def __post_init__(self) -> None:
        if not self.options.compiles and (self.execution.xla or self.execution.tpu):
            raise InputError(
                f"XLA cannot compile {self.run.method}'s step. Run it without --xla or a TPU."
            )

    def thread_pools(self) -> tuple[int, int]:
        """Threads for one operation, and operations at once. Unset ones are chosen by rule."""
        cores = usable_cores()
        if self.network.backbone == "mlp":  # its operations are too short to be worth sharing out
            threads, parallel_ops = 1, 1
        elif self.network.freeze_backbone or cores == 1:  # a forward pass is one chain
            threads, parallel_ops = cores, 1
        else:  # the teacher runs beside the student, and a layer's two gradients side by side
            threads, parallel_ops = cores // 2, 2
        return self.execution.threads or threads, self.execution.parallel_ops or parallel_ops

    def settings(self) -> dict[str, Any]:
        """The experimental settings: all that can change a result by more than rounding."""
        groups = (self.run, self.data, self.network, self.options)
        return {name: value for group in groups for name, value in vars(group).items()}
