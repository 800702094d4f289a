"""The options of NAPA-VQ and the other methods that store prototypes and no images."""

from dataclasses import dataclass
from typing import Any, ClassVar

from kcl.errors import InputError
from kcl.options.fields import option, redeclared
from kcl.options.methods import (
    NEW_CLASSES_ONLY,
    WITHOUT_HEAD,
    Defaults,
    MethodOptions,
    changed_defaults,
)

_ADAM = {"optimizer": "adam", "learning_rate": 1e-3}


@dataclass(frozen=True)
class PrototypeOptions(MethodOptions):
    """For a method that rehearses old classes by their mean features."""

    defaults: ClassVar[Defaults] = changed_defaults(MethodOptions, offline={}, online=_ADAM)
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY

    logit_scale: float = option(10.0, "tau: multiplies logits or negative distances.", above=0)
    prototype_weight: float = option(
        10.0, "lambda 1: weight of the cross-entropy on prototypes.", at_least=0, tuned=True
    )
    feature_distillation_weight: float = option(
        10.0,
        "lambda 2: weight of the distance to the previous task's features.",
        at_least=0,
        tuned=True,
    )


@dataclass(frozen=True)
class ExemplarFreeOptions(PrototypeOptions):
    """What NAPA-VQ and PASS share."""

    defaults: ClassVar[Defaults] = changed_defaults(
        PrototypeOptions,
        offline={"drop_short_batch": True},
        update={"rotation_labels": False},  # a pretrained backbone was not taught to see them
    )

    rotation_labels: bool = option(
        True, "Train on four quarter-turns of each image, as four classes.", fixed=True
    )


@dataclass(frozen=True)
class PassOptions(ExemplarFreeOptions):
    method_names: ClassVar[tuple[str, ...]] = ("pass",)
    # The weight acts as a prior for the old classes. At the authors' 10, it outweighs whatever
    # a small network's features say of a new one.
    defaults: ClassVar[Defaults] = changed_defaults(
        ExemplarFreeOptions, offline={"prototype_weight": 0.5}
    )


@dataclass(frozen=True)
class NapaVqOptions(ExemplarFreeOptions):
    method_names: ClassVar[tuple[str, ...]] = ("napa_vq",)
    defaults: ClassVar[Defaults] = changed_defaults(
        ExemplarFreeOptions,
        offline={"base_learning_rate": 1e-3, "learning_rate": 1e-4},
        online={"base_coding_learning_rate": 0.5},
        update={
            "coding_init": "mean",
            "base_coding_learning_rate": 0.1,
            "coding_learning_rate": 0.1,
        },
    )
    # On features that were learned from a few classes, one vector a class separates no later ones.
    from_scratch: ClassVar[dict[str, Any]] = {"classifier": "covariance"}

    prototype_augmentation: str = option(
        "neighbours",
        "Mix prototypes along the graph (NA-PA), add noise to them, or rehearse none.",
        choices=("neighbours", "gaussian", "none"),
    )
    neighbourhood_adaptation: bool = option(True, "Keep the graph, and use the NA loss.")
    prototype_adaptation_weight: float = option(
        1.0, "lambda 3: weight of the NA loss on augmented prototypes.", at_least=0
    )
    neighbours: int = option(15, "K: nearest coding vectors that a row connects.", at_least=1)
    edge_decay: float = option(0.9, "epsilon: fading of an unused edge.", above=0, at_most=1)
    edge_threshold: float = option(
        round(0.9**10, 10), "e_min: weaker edges are removed.", at_least=0, at_most=0.999
    )
    neighbour_sharpness: float = option(
        0.001, "alpha: multiplies squared distances in the NA weights.", at_least=0
    )
    min_prototype_share: float = option(
        0.5, "A class's own least share in an NA-PA mixture.", at_least=0, at_most=1
    )
    coding_init: str = option(
        "random",
        "New coding vectors are standard normal, or their class's mean feature.",
        choices=("random", "mean"),
    )
    coding_learning_rate: float = option(
        0.5, "SGD rate of the coding vectors; capped where it would overshoot.", above=0
    )
    base_coding_learning_rate: float = option(5.0, "The same, for the first task.", above=0)
    coding_decay_every: int = option(
        20, "Epochs after which that rate is multiplied by decay_factor.", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prototype_augmentation == "neighbours" and not self.neighbourhood_adaptation:
            raise InputError(
                "NA-PA needs the graph, which --neighbourhood_adaptation=false turns off. "
                "Set --prototype_augmentation to gaussian or none."
            )


@dataclass(frozen=True)
class Il2aOptions(PrototypeOptions):
    method_names: ClassVar[tuple[str, ...]] = ("il2a",)
    compiles: ClassVar[bool] = False  # the number of mixtures differs from step to step
    runs_on_replicas: ClassVar[bool] = False
    defaults: ClassVar[Defaults] = changed_defaults(
        PrototypeOptions,
        offline={},
        online={"prototype_weight": 1.0, "feature_distillation_weight": 10.0},
    )

    prototype_weight: float = redeclared(PrototypeOptions, "prototype_weight", 0.3)  # as for PASS
    feature_distillation_weight: float = redeclared(
        PrototypeOptions, "feature_distillation_weight", 1.0
    )
    mixing_rounds: int = option(
        4, "How often a batch's images are paired and mixed.", at_least=1, at_most=64
    )
    covariance_strength: float = option(
        2.5, "rho: multiplies an old class's covariance.", at_least=0
    )


@dataclass(frozen=True)
class SsreOptions(PrototypeOptions):
    method_names: ClassVar[tuple[str, ...]] = ("ssre",)
    # A small network's features all resemble an old class, which leaves new images little weight.
    defaults: ClassVar[Defaults] = changed_defaults(
        PrototypeOptions,
        offline={},
        online={"prototype_weight": 0.15, "feature_distillation_weight": 1.0},
        update={"prototype_weight": 1.0},
    )

    prototype_weight: float = redeclared(PrototypeOptions, "prototype_weight", 0.05)
    feature_distillation_weight: float = redeclared(
        PrototypeOptions, "feature_distillation_weight", 0.1
    )


@dataclass(frozen=True)
class SdcOptions(MethodOptions):
    method_names: ClassVar[tuple[str, ...]] = ("sdc",)
    defaults: ClassVar[Defaults] = PrototypeOptions.defaults
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY

    classifier: str = redeclared(
        MethodOptions, "classifier", "prototypes", choices=("prototypes", *WITHOUT_HEAD)
    )
    images_per_class: int = option(
        8, "In a batch, after the first task; at most half of it.", at_least=2
    )
    triplet_margin: float = option(
        0.2, "By how much another class's image should lie further off.", at_least=0, tuned=True
    )
    embedding_distillation_weight: float = option(
        0.05, "gamma: weight of the distance to the previous embeddings.", at_least=0, tuned=True
    )
    drift_radius: float = option(
        0.2, "sigma: how near to a prototype an embedding must lie to move it.", above=0
    )
