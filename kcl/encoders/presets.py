"""keras-hub backbones, with the preprocessing that they were trained with."""

import json
import logging
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

from kcl.errors import InputError, first_line
from kcl.options.network import NetworkOptions
from kcl.pipelines.images.image_format import DEFAULT_SIZE

_OFFLINE = 'To work without a download, give backbone="patches" or a .keras file of your own.'
_PROCESSOR = "preprocessor_config.json"


def load_preset(
    options: NetworkOptions, antialias_positions: bool = True
) -> tuple[NetworkOptions, keras.Model, float | None]:
    """Options that repeat its preprocessing, the backbone, and the share that its crop keeps."""
    try:
        import keras_hub
    except ImportError as error:
        raise InputError(
            f"{options.backbone} needs the pretrained extra: run pip install '.[pretrained]' in a "
            f"clone.\n{_OFFLINE}"
        ) from error
    logging.getLogger("kcl").info(
        f"Loading {options.backbone}, which is downloaded the first time."
    )
    options = replace(options, backbone=os.path.expanduser(options.backbone))  # noqa: PTH111
    try:
        converter = keras_hub.layers.ImageConverter.from_preset(options.backbone)
        if converter:
            network = keras_hub.models.Backbone.from_preset(options.backbone)
            trained_with = _from_converter(converter, network) | _crop_of_timm(options.backbone)
        else:
            trained_with = _from_image_processor(_config(options.backbone, _PROCESSOR))
            side = options.image_size or trained_with["image_size"]
            network = _at_size(
                options.backbone, side, trained_with["image_size"], antialias_positions
            )
    except InputError:
        raise
    except Exception as error:  # each hub's client raises errors of its own
        if "has no converter" in str(error):
            raise InputError(
                f"keras-hub has no converter for the architecture of {options.backbone}.\n"
                "Choose DINOv2 or ViT from Transformers, or a ResNet from timm."
            ) from error
        raise InputError(
            f"Cannot load {options.backbone} with its preprocessing ({first_line(error)}).\n"
            f"Check the name and the network. {_OFFLINE}"
        ) from error
    chosen = {
        name: getattr(options, name) or trained_with[name]
        for name in ("image_size", "resize", "interpolation")
    }
    share = trained_with.pop("central_share", None)
    return replace(options, **trained_with | chosen), network, None if options.resize else share


def revision_of(preset: str) -> str | None:
    """Returns the commit of a model from Hugging Face that has just been loaded."""
    if not preset.startswith("hf://"):
        return None
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(preset.removeprefix("hf://"), "config.json")
    return Path(path).parent.name if isinstance(path, str) else None


def _config(preset: str, name: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    path = Path(preset, name)
    if preset.startswith("hf://"):
        path = Path(hf_hub_download(preset.removeprefix("hf://"), name))
    return dict(json.loads(path.read_text("utf-8")))


def _at_size(preset: str, side: int, trained_side: int, antialias_positions: bool) -> keras.Model:
    """A Transformers model, with its position embeddings resampled to this size of image."""
    from keras_hub.models import Backbone

    family = _config(preset, "config.json").get("model_type")
    if family == "vit" and side != trained_side:
        return _resampled_vit(Backbone.from_preset(preset), side)
    changes: dict[str, Any] = {"image_shape": (side, side, 3)}
    if family == "dinov2" and antialias_positions and side < trained_side:
        changes["antialias_in_interpolation"] = True  # or a small grid would alias
    return Backbone.from_preset(preset, **changes)


def _resampled_vit(vit: Any, side: int) -> keras.Model:
    config = vit.get_config()
    patch = int(np.max(config["patch_size"]))
    if side % patch:
        raise InputError(
            f"This ViT takes patches of {patch} pixels. Give a multiple as image_size."
        )
    resized = vit.from_config(config | {"image_shape": (side, side, 3)})
    for new, old in zip(resized.weights, vit.weights, strict=True):
        new.assign(old if new.shape == old.shape else _on_grid(old.numpy(), side // patch))
    return resized


def _on_grid(positions: np.ndarray, side: int) -> np.ndarray:
    """The class token's embedding, and then those of a square grid of patches with this side."""
    old_side = math.isqrt(len(positions) - 1)
    grid = positions[1:].reshape(old_side, old_side, -1)
    grid = keras.ops.image.resize(grid, (side, side), interpolation="bicubic", antialias=True)
    return np.concatenate([positions[:1], np.reshape(grid, (side * side, -1))])


def _crop_of_timm(preset: str) -> dict[str, Any]:
    """keras-hub's converter leaves it out."""
    if not (preset.startswith("hf://") or Path(preset).is_dir()):
        return {}
    trained_with = _config(preset, "config.json").get("pretrained_cfg", {})
    return {"central_share": trained_with.get("crop_pct")}


def _from_converter(converter: Any, network: keras.Model) -> dict[str, Any]:
    scale = np.atleast_1d(1.0 if converter.scale is None else converter.scale)
    offset = np.atleast_1d(0.0 if converter.offset is None else converter.offset)
    std = 1 / (255 * scale)
    return {
        "image_size": network.inputs[0].shape[1] or (converter.image_size or [DEFAULT_SIZE])[0],
        "resize": "crop" if converter.crop_to_aspect_ratio else "stretch",
        "interpolation": "bicubic" if converter.interpolation == "bicubic" else "bilinear",
        "pixel_mean": (-offset * std).tolist(),
        "pixel_std": std.tolist(),
    }


def _from_image_processor(config: dict[str, Any]) -> dict[str, Any]:
    """keras-hub converts some Transformers models, such as ViT, without their preprocessing."""

    def side(size: int | dict[str, int]) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    size = side(config["size"])
    resize = "stretch"
    share = None
    if config.get("do_center_crop"):
        kept = side(config["crop_size"])
        share = min(1.0, kept / size)
        size = kept
        resize = "crop_margin" if share < 1 else "crop"
    bicubic = config.get("resample") == Image.Resampling.BICUBIC
    return {
        "image_size": size,
        "resize": resize,
        "central_share": share,
        "interpolation": "bicubic" if bicubic else "bilinear",
        "pixel_mean": config["image_mean"],
        "pixel_std": config["image_std"],
    }
