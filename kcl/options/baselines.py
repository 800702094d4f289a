"""The options of the methods that the two papers compare with."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from kcl.errors import InputError
from kcl.options.fields import option, redeclared
from kcl.options.methods import (
    NEW_AND_KNOWN_CLASSES,
    NEW_CLASSES_ONLY,
    WITHOUT_HEAD,
    CclFpPlusOptions,
    Defaults,
    ErOptions,
    MemoryOptions,
    MethodOptions,
    ReplayBatchOptions,
    ReplayOptions,
    changed_defaults,
)
from kcl.pipelines.streams.memory_plan import MemoryPlan

_SGD: dict[str, Any] = {"optimizer": "sgd", "momentum": 0.9, "learning_rate": 0.1}


@dataclass(frozen=True)
class GemOptions(MemoryOptions):
    method_names: ClassVar[tuple[str, ...]] = ("gem",)
    runs_on_replicas: ClassVar[bool] = False
    compiles: ClassVar[bool] = False

    memory_strength: float = option(0.5, "gamma: the least value of a dual variable.", at_least=0)

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(self.buffer_size, "ring", self.buffer_size, finished_tasks_only=True)


@dataclass(frozen=True)
class AgemOptions(ReplayBatchOptions):
    method_names: ClassVar[tuple[str, ...]] = ("agem",)
    runs_on_replicas: ClassVar[bool] = False

    @property
    def memory_plan(self) -> MemoryPlan:
        rows = self.replay_batch_size
        return MemoryPlan(self.buffer_size, "ring", rows, finished_tasks_only=True)


@dataclass(frozen=True)
class GssOptions(ReplayBatchOptions):
    method_names: ClassVar[tuple[str, ...]] = ("gss",)
    runs_on_replicas: ClassVar[bool] = False
    compiles: ClassVar[bool] = False

    compared_gradients: int = option(
        10, "Stored images whose gradients a new one's is compared with.", at_least=1, at_most=1024
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augmentation in ("imagenet", "simclr"):
            raise InputError(
                f"gss cannot give replayed images the resized crop of {self.augmentation}. "
                "Choose another --augmentation."
            )

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(self.buffer_size, "chosen")


@dataclass(frozen=True)
class FdrOptions(ReplayBatchOptions):
    method_names: ClassVar[tuple[str, ...]] = ("fdr",)

    function_distance_weight: float = option(
        1.0, "alpha: weight of the distance to the stored outputs.", at_least=0
    )

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(self.buffer_size, "chosen", self.replay_batch_size)


@dataclass(frozen=True)
class HalOptions(ReplayOptions):
    method_names: ClassVar[tuple[str, ...]] = ("hal",)
    runs_on_replicas: ClassVar[bool] = False
    compiles: ClassVar[bool] = False

    anchor_weight: float = option(0.1, "lambda: weight of the drift at the anchors.", at_least=0)
    feature_mean_decay: float = option(
        0.5, "beta: decay of the task's running mean feature.", at_least=0, below=1
    )
    anchor_feature_weight: float = option(
        0.1, "gamma: pulls an anchor's feature to that mean.", at_least=0
    )
    anchor_steps: int = option(100, "Gradient steps that make an anchor.", at_least=1)
    max_anchors: int = option(
        200, "One for each class of each task; then the oldest go.", at_least=1, fixed=True
    )


@dataclass(frozen=True)
class ScrOptions(ReplayOptions):
    method_names: ClassVar[tuple[str, ...]] = ("scr",)
    usual_augmentation: ClassVar[str] = "simclr"

    augmentation: str = redeclared(MethodOptions, "augmentation", tuned=True)
    classifier: str = redeclared(MethodOptions, "classifier", "class_means", choices=WITHOUT_HEAD)
    cosine_temperature: float = redeclared(CclFpPlusOptions, "cosine_temperature")
    projection_width: int = option(128, "Outputs of the projection.", at_least=1, fixed=True)


@dataclass(frozen=True)
class DerppOptions(ReplayOptions):
    method_names: ClassVar[tuple[str, ...]] = ("derpp",)

    logit_weight: float = option(0.2, "alpha: weight of the error to stored logits.", at_least=0)
    label_weight: float = option(1.0, "beta: weight of the replayed cross-entropy.", at_least=0)

    @property
    def memory_plan(self) -> MemoryPlan:
        return replace(super().memory_plan, draws=2)


@dataclass(frozen=True)
class ErAceOptions(ReplayOptions):
    method_names: ClassVar[tuple[str, ...]] = ("er_ace",)
    scenarios: ClassVar[tuple[str, ...]] = NEW_AND_KNOWN_CLASSES

    @property
    def memory_plan(self) -> MemoryPlan:
        return replace(super().memory_plan, offered_early=True)


@dataclass(frozen=True)
class EwcOptions(MethodOptions):
    method_names: ClassVar[tuple[str, ...]] = ("ewc",)

    consolidation_weight: float = option(1000.0, "lambda: weight of the penalty.", at_least=0)
    fisher_decay: float = option(
        1.0, "gamma: multiplies earlier tasks' Fisher information.", at_least=0, at_most=1
    )
    fisher_images: int | None = option(
        None, "Estimate it from a sample of each task. Unset, from every image.", at_least=1
    )


@dataclass(frozen=True)
class LwfMcOptions(MethodOptions):
    method_names: ClassVar[tuple[str, ...]] = ("lwf_mc",)
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY


@dataclass(frozen=True)
class LwfOptions(LwfMcOptions):
    method_names: ClassVar[tuple[str, ...]] = ("lwf",)
    defaults: ClassVar[Defaults] = changed_defaults(
        MethodOptions, online={}, offline={"cross_entropy_classes": "new"}
    )

    distillation_weight: float = option(1.0, "Weight of distilled logits.", at_least=0, tuned=True)
    distillation_temperature: float = option(2.0, "Divides those logits.", above=0, tuned=True)
    cross_entropy_classes: str = option(
        "seen",
        "The cross-entropy covers all classes so far; or the task's own, and others stay frozen.",
        choices=("seen", "new"),
    )


@dataclass(frozen=True)
class MucOptions(LwfMcOptions):
    method_names: ClassVar[tuple[str, ...]] = ("muc",)
    # An update may bring a single class, which has none of its own task to compete with.
    defaults: ClassVar[Defaults] = changed_defaults(
        LwfMcOptions, online={}, update={"cross_entropy_classes": "seen"}
    )

    outside_dataset: str | None = option(
        None, "Images of other classes: whatever --dataset takes, or any folder. Required."
    )
    side_heads: int = option(3, "K: side heads for each task.", at_least=2, at_most=16, fixed=True)
    side_epochs: int | None = option(None, "Passes that train them. Unset, epochs.", at_least=1)
    side_decay_epochs: tuple[int, ...] | None = option(
        None, "decay_epochs, for those passes.", at_least=0
    )
    distillation_temperature: float = redeclared(LwfOptions, "distillation_temperature")
    cross_entropy_classes: str = redeclared(
        LwfOptions,
        "cross_entropy_classes",
        "new",
        help="The cross-entropy covers all classes so far, or the task's own.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.outside_dataset:
            raise InputError(
                "muc needs unlabelled images from outside the benchmark. Name some with "
                "--outside_dataset, such as svhn_cropped or a folder."
            )

    @property
    def outside_images(self) -> str | None:
        return self.outside_dataset


@dataclass(frozen=True)
class AbdOptions(LwfMcOptions):
    method_names: ClassVar[tuple[str, ...]] = ("abd",)
    runs_on_replicas: ClassVar[bool] = False

    generator_steps: int = option(
        150, "Steps that fit the generator before each later task.", at_least=1, at_most=10**6
    )
    generator_width: int = option(64, "The generator's first filters.", at_least=1, at_most=1024)
    distillation_weight: float = redeclared(LwfOptions, "distillation_weight", 0.1)


@dataclass(frozen=True)
class ErMkdOptions(ErOptions):
    method_names: ClassVar[tuple[str, ...]] = ("er_mkd",)
    defaults: ClassVar[Defaults] = changed_defaults(
        ErOptions, online={"optimizer": "adam", "learning_rate": 5e-4}
    )
    usual_augmentation: ClassVar[str] = "simclr"

    augmentation: str = redeclared(MethodOptions, "augmentation", tuned=True)
    weight_averaging: float = redeclared(MemoryOptions, "weight_averaging", 0.01, above=0)
    distillation_weight: float = redeclared(LwfOptions, "distillation_weight", 5.5)
    distillation_temperature: float = redeclared(LwfOptions, "distillation_temperature", 4.0)


@dataclass(frozen=True)
class ExemplarOptions(MemoryOptions):
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY

    exemplars_per_class: int | None = option(
        None, "Store at most so many. Unset, an equal share of buffer_size.", at_least=1
    )

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(self.buffer_size, "chosen", mixed_in=True)


@dataclass(frozen=True)
class IcarlOptions(ExemplarOptions, LwfMcOptions):
    method_names: ClassVar[tuple[str, ...]] = ("icarl",)

    classifier: str = redeclared(MethodOptions, "classifier", "class_means")


@dataclass(frozen=True)
class EeilOptions(ExemplarOptions):
    method_names: ClassVar[tuple[str, ...]] = ("eeil",)
    defaults: ClassVar[Defaults] = changed_defaults(
        MemoryOptions,
        offline=_SGD | {"weight_decay": 1e-4, "balancing_epochs": 30},
        update={"balancing_epochs": 10},
    )

    distillation_weight: float = redeclared(LwfOptions, "distillation_weight")
    distillation_temperature: float = redeclared(LwfOptions, "distillation_temperature")
    balancing_epochs: int = option(1, "Passes over the balanced subset.", at_least=0)
    balancing_rate_factor: float = option(
        0.1, "Multiplies the learning rate in those passes.", above=0
    )


@dataclass(frozen=True)
class UcirOptions(ExemplarOptions):
    method_names: ClassVar[tuple[str, ...]] = ("ucir",)
    defaults: ClassVar[Defaults] = changed_defaults(
        MemoryOptions, offline=_SGD | {"weight_decay": 5e-4}
    )

    less_forget_weight: float = option(
        5.0, "Times sqrt(old / new classes), weights the turning of features.", at_least=0
    )
    ranking_margin: float = option(
        0.5, "By how much an old image's own cosine should exceed new classes'.", at_least=0
    )
    hard_negatives: int = option(2, "K: the new classes that it is ranked against.", at_least=1)
