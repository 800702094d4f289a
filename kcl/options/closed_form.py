"""The options of the methods that solve for a classifier on fixed features."""

from dataclasses import dataclass
from typing import Any, ClassVar

from kcl.options.fields import option, redeclared
from kcl.options.methods import (
    NEW_AND_KNOWN_CLASSES,
    WITHOUT_HEAD,
    Defaults,
    MethodOptions,
    changed_defaults,
)


def _classifier(name: str) -> str:
    choices = tuple(dict.fromkeys((name, *WITHOUT_HEAD)))
    return redeclared(MethodOptions, "classifier", name, choices=choices)


@dataclass(frozen=True)
class ClosedFormOptions(MethodOptions):
    """The options of training apply to the first task alone, if anything is trained in it."""

    freezes_pretrained: ClassVar[bool] = True

    adapter_rank: int = option(
        0,
        "Adapt a frozen backbone's dense layers to the first task, by a change of this rank.",
        at_least=0,
        at_most=1024,
        fixed=True,
    )
    mirror_images: bool = option(
        False, "The classifier also learns each image's mirror image.", fixed=True
    )

    @classmethod
    def defaults_for(cls, values: dict[str, Any]) -> dict[str, Any]:
        # At the usual rates, an adapter gives all of a transformer's images the same features.
        gentle = {"optimizer": "adam", "learning_rate": 1e-4} if values.get("adapter_rank") else {}
        return super().defaults_for(values) | gentle


@dataclass(frozen=True)
class FecamOptions(ClosedFormOptions):
    method_names: ClassVar[tuple[str, ...]] = ("fecam",)
    defaults: ClassVar[Defaults] = changed_defaults(
        MethodOptions, offline={}, update={"covariance": "shared"}
    )
    freezes_pretrained: ClassVar[bool] = False
    scenarios: ClassVar[tuple[str, ...]] = NEW_AND_KNOWN_CLASSES

    classifier: str = _classifier("covariance")
    covariance: str = option(
        "per_class",
        "A matrix for each class, or one for all.",
        choices=("per_class", "shared"),
        fixed=True,
    )
    feature_power: float = option(
        0.5, "Tukey's transform of the features; 1 turns it off.", above=0, at_most=1, fixed=True
    )
    shrinkage: float = option(1.0, "gamma: pulls a covariance to its mean entries.", above=0)


@dataclass(frozen=True)
class SimplecilOptions(ClosedFormOptions):
    method_names: ClassVar[tuple[str, ...]] = ("simplecil",)

    classifier: str = _classifier("simplecil")


@dataclass(frozen=True)
class RidgeOptions(ClosedFormOptions):
    method_names: ClassVar[tuple[str, ...]] = ("ridge",)
    defaults: ClassVar[Defaults] = changed_defaults(
        MethodOptions, online={}, update={"square_roots": True}
    )
    from_scratch: ClassVar[dict[str, Any]] = {"square_roots": False}

    classifier: str = _classifier("ridge")
    ridge_penalty: float | None = option(
        None, "lambda. Unset, it is chosen by generalised cross-validation.", above=0, tuned=True
    )
    balance_classes: bool = option(True, "Every class counts alike, however many images it has.")
    square_roots: bool = option(
        False, "Take each feature's square root first, and keep its sign.", fixed=True
    )


@dataclass(frozen=True)
class RanpacOptions(RidgeOptions):
    method_names: ClassVar[tuple[str, ...]] = ("ranpac",)
    defaults: ClassVar[Defaults] = changed_defaults(
        MethodOptions, online={}, update={"projection_width": 2000}
    )

    classifier: str = _classifier("ranpac")
    projection_width: int = option(
        5000, "Outputs of the projection.", at_least=1, at_most=20_000, fixed=True
    )


@dataclass(frozen=True)
class AnacpOptions(ClosedFormOptions):
    method_names: ClassVar[tuple[str, ...]] = ("anacp",)
    defaults: ClassVar[Defaults] = RanpacOptions.defaults

    classifier: str = _classifier("anacp")
    ridge_penalty: float = redeclared(RidgeOptions, "ridge_penalty", 100.0)
    projection_width: int = redeclared(RanpacOptions, "projection_width")
    projection_heads: int = option(3, "Projections to average.", at_least=1, at_most=16, fixed=True)
    samples_per_class: int = option(
        100, "Sampled features on which the readout is fitted.", at_least=1, at_most=10_000
    )
