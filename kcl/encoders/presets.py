"""keras-hub backbones, with the preprocessing that they were trained with."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kcl.options.experiment import NetworkOptions
from kcl.pipelines.errors import InputError, first_line
from kcl.pipelines.images import DEFAULT_SIZE


def load_preset(options: NetworkOptions) -> tuple[NetworkOptions, keras.Model]:
    """The backbone, and options that repeat its preprocessing."""
    try:
        import keras_hub
    except ImportError as error:
        raise InputError(
            f"{options.backbone} needs keras-hub. Install kcl's `pretrained` extra."
        ) from error
    try:
        load = keras_hub.models.Backbone.from_preset
        if converter := keras_hub.layers.ImageConverter.from_preset(options.backbone):
            network = load(options.backbone)
            trained_with = _from_converter(converter, network)
        else:
            trained_with = _from_image_processor(options.backbone)
            side = options.image_size or trained_with["image_size"]
            network = load(options.backbone, image_shape=(side, side, 3))
    except Exception as error:  # each hub's client raises errors of its own
        raise InputError(
            f"Cannot load {options.backbone} with its preprocessing ({first_line(error)}).\n"
            "Check the name and the network, or give a .keras file and its input_range."
        ) from error
    chosen = {
        name: getattr(options, name) or trained_with[name] for name in ("image_size", "resize")
    }
    return replace(options, **trained_with | chosen), network


def _from_converter(converter: Any, network: keras.Model) -> dict[str, Any]:
    scale = np.atleast_1d(1.0 if converter.scale is None else converter.scale)
    offset = np.atleast_1d(0.0 if converter.offset is None else converter.offset)
    std = 1 / (255 * scale)
    return {
        "image_size": network.inputs[0].shape[1] or (converter.image_size or [DEFAULT_SIZE])[0],
        "resize": "crop" if converter.crop_to_aspect_ratio else "stretch",
        "pixel_mean": (-offset * std).tolist(),
        "pixel_std": std.tolist(),
    }


def _from_image_processor(preset: str) -> dict[str, Any]:
    """keras-hub converts some Transformers models, such as ViT, without their preprocessing."""
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(preset.removeprefix("hf://"), "preprocessor_config.json")
    config = json.loads(Path(path).read_text("utf-8"))
    size, resize = config["size"], "stretch"
    size = {"height": size, "shortest_edge": size} if isinstance(size, int) else size
    if config.get("do_center_crop"):
        margin = size["shortest_edge"] > config["crop_size"]["height"]
        size, resize = config["crop_size"], "crop_margin" if margin else "crop"
    return {
        "image_size": size["height"],
        "resize": resize,
        "pixel_mean": config["image_mean"],
        "pixel_std": config["image_std"],
    }
