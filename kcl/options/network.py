"""The options of the backbone, and of the images that it takes."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from kcl.errors import InputError, did_you_mean
from kcl.options.fields import Options, check_range, option
from kcl.pipelines.paths import names_a_path

BUILT_IN_BACKBONES = ("mlp", "resnet18", "patches")
_OF_RESNET = {"stem", "kernel_init", "final_relu"}
_IGNORED_BY = {
    "preset": {"width", *_OF_RESNET, "input_range", "pixel_mean", "pixel_std"},
    "file": {"width", *_OF_RESNET},
    "resnet18": {"input_range", "pooling"},
    "mlp": {"input_range", "pooling", *_OF_RESNET},
    "patches": {"input_range", "pooling", *_OF_RESNET, "pixel_mean", "pixel_std"},
}


def is_downloaded_model(name: str) -> bool:
    """Tells the folder of a model from Hugging Face, or of a keras-hub preset."""
    marks = ("model.safetensors", "model.safetensors.index.json", "image_converter.json")
    folder = os.path.expanduser(name)  # noqa: PTH111
    return any(os.path.isfile(os.path.join(folder, mark)) for mark in marks)  # noqa: PTH113, PTH118


@dataclass(frozen=True)
class NetworkOptions(Options):
    backbone: str = option(
        "resnet18",
        "mlp (the default for small grey images), resnet18, patches, a .keras file, a keras-hub "
        "preset such as hf://timm/resnet18.a1_in1k, or the folder of one.",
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
        "central 224/256 of that; or crop_only, without scaling. Unset, stretch, or in "
        "a run a preset's own.",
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
        if self.backbone_kind == "built in" and self.backbone not in BUILT_IN_BACKBONES:
            hint = did_you_mean(self.backbone, BUILT_IN_BACKBONES)
            raise InputError(
                f"Unknown backbone {self.backbone!r}.{hint} Give mlp, resnet18, patches, a .keras "
                "file, or a preset such as hf://timm/resnet18.a1_in1k."
            )
        if re.fullmatch(
            r"\w[\w-]*/[\w.-]+(?<!\.keras)(?<!\.h5)", self.backbone
        ) and not names_a_path(self.backbone):
            raise InputError(
                f"{self.backbone} does not exist. For a model from Hugging Face, write "
                f"hf://{self.backbone}."
            )
        if self.backbone_kind == "file" and self.input_range is None:
            raise InputError(
                "State the pixel range that your backbone takes: set input_range to 0,255 or 0,1 "
                "or -1,1. With pixel_mean and pixel_std, that is 0,1."
            )

    @property
    def backbone_kind(self) -> str:
        if "://" in self.backbone or is_downloaded_model(self.backbone):
            return "preset"
        if self.backbone in BUILT_IN_BACKBONES:
            return "built in"
        written_as_path = re.search(r"(?i)[/\\]|\.(keras|h5|hdf5|pb)$", self.backbone)
        return "file" if written_as_path or names_a_path(self.backbone) else "built in"

    def check_applies(self, given: Iterable[str]) -> None:
        """Refuse an option that this backbone would ignore."""
        kind = self.backbone if self.backbone_kind == "built in" else self.backbone_kind
        ignored = sorted(_IGNORED_BY[kind].intersection(given))
        if ignored:
            raise InputError(
                f"--{ignored[0]} does not apply to the backbone {self.backbone}. Remove it."
            )
