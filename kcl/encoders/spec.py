"""From a backbone's name, file or model to an encoder."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from kcl.backend.keras_internals import all_layers
from kcl.backend.startup import check_keras
from kcl.backend.tracing import in_float32
from kcl.encoders.backbones import build_backbone, standardize
from kcl.encoders.encoder import Encoder
from kcl.encoders.files import CustomObjects, load_model, round_trip
from kcl.encoders.patches import LARGEST_SIDE, build_patch_backbone
from kcl.encoders.presets import load_preset, revision_of
from kcl.errors import InputError, first_line
from kcl.options.network import NetworkOptions
from kcl.pipelines.images.image_format import DEFAULT_SIZE, FormatRequest
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Source


@dataclass(frozen=True)
class EncoderSpec:
    """An encoder that may still be waiting to learn the size of its images from the data."""

    options: NetworkOptions
    network: keras.Model | None = None  # None for one of ours
    custom_objects: CustomObjects = None
    central_share: float | None = None  # of a preset's own crop
    antialias_positions: bool = True  # where a preset's are sampled down for small images
    revision: str | None = None  # of a hub's model

    def __post_init__(self) -> None:
        check_keras()

    @classmethod
    def of(
        cls,
        options: NetworkOptions,
        model: keras.Model | None,
        custom_objects: CustomObjects,
        *,
        antialias_positions: bool = True,
    ) -> "EncoderSpec":
        """The backbone that the options name, unless the caller has a model in hand."""
        if max(options.pixel_mean) > 1 or max(options.pixel_std) > 10:
            raise InputError(
                "pixel_mean and pixel_std are for pixels from 0 to 1. Divide them by 255."
            )
        if model is not None:
            return cls.around(model, options, custom_objects)
        if options.backbone_kind == "built in":
            return cls(options)
        if options.backbone_kind == "preset":
            options, network, share = load_preset(options, antialias_positions)
            return cls(
                options,
                network,
                central_share=share,
                antialias_positions=antialias_positions,
                revision=revision_of(options.backbone),
            )
        return cls.around(
            load_model(Path(options.backbone), custom_objects), options, custom_objects
        )

    @classmethod
    def around(
        cls, network: keras.Model, options: NetworkOptions, custom_objects: CustomObjects
    ) -> "EncoderSpec":
        """A user's network, which takes standardised pixels mapped to `input_range`."""
        assert options.input_range is not None
        low, high = options.input_range
        std = np.array(options.pixel_std) / (high - low)
        mean = np.array(options.pixel_mean) - low * std
        folded = replace(options, pixel_mean=mean.tolist(), pixel_std=std.tolist())
        return cls(folded, network, custom_objects)

    @property
    def request(self) -> FormatRequest:
        side = self.options.image_size
        height, width, channels = _input_shape(self.network)
        if height and width and side and (height, width) != (side, side):
            raise InputError(f"The backbone takes {height} by {width} pixels. Remove image_size.")
        size = (side, side) if side else None
        if height and width:
            size = (height, width)
        return FormatRequest(
            size,
            channels,
            resize=self.options.resize or "stretch",
            largest_side=LARGEST_SIDE if self.options.backbone == "patches" else DEFAULT_SIZE,
            interpolation=self.options.interpolation or "bilinear",
            central_share=self.central_share,
        )

    @property
    def fingerprint(self) -> str | None:
        if self.network is None:
            return None
        return hashlib.sha256(b"".join(w.tobytes() for w in self.network.get_weights())).hexdigest()

    @property
    def looks_untrained(self) -> bool:
        return self.network is None or not look_trained(self.network.get_weights())

    @in_float32()
    def build(self, first_task: Source, seed: int, *, weights_stay: bool = False) -> Encoder:
        """`weights_stay` promises that nothing will train them, so that a preset needs no copy."""
        format = first_task.format
        if self.options.backbone == "patches":
            backbone = build_patch_backbone(first_task, self.options.width, seed)
        elif self.network is None:
            backbone = build_backbone(self.options, format, seed)
        else:
            pixels = keras.Input(format.shape, name="pixels")
            inputs = standardize(pixels, self.options.pixel_mean, self.options.pixel_std)
            features = _features(self.network, inputs, self.options.pooling)
            backbone = keras.Model(pixels, features, name="backbone")
            if not (weights_stay and self.options.backbone_kind == "preset"):
                # The copy leaves the caller's model alone, and shows now that it will load later.
                backbone = round_trip(backbone, self.custom_objects)
            if not backbone.trainable_weights:  # one that is only partly frozen stays so
                for layer in all_layers(backbone):
                    layer.trainable = True
            random = generator(seed, "dropout")
            for state in random_states(backbone):
                state.assign([random.integers(2**31), 0])
        if self.options.freeze_backbone:
            backbone.trainable = False
        return Encoder(backbone, format)


def look_trained(weights: Iterable[np.ndarray]) -> bool:
    """Training leaves no bias, gain or running statistic with all its entries equal."""
    return any(np.ptp(weight) for weight in weights if weight.ndim == 1 and weight.size)


def name_and_model(backbone: Any) -> tuple[Any, keras.Model | None]:
    """A model in memory goes by the name of a file, and takes a file's options."""
    if isinstance(backbone, keras.Model):
        return "model.keras", backbone
    if not isinstance(backbone, str | os.PathLike):
        raise InputError(
            f"backbone must be a keras.Model, a path or a name. Received {backbone!r:.60}."
        )
    return os.fspath(backbone), None


def random_states(model: keras.Model) -> list[keras.Variable]:
    """The variables, such as Dropout's seed, that a `.keras` file does not hold."""
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]


def _input_shape(network: keras.Model | None) -> tuple[int | None, int | None, int | None]:
    inputs = getattr(network, "inputs", None)
    if not inputs:
        return None, None, None
    shape = tuple(inputs[0].shape[1:])
    if len(inputs) > 1 or len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,)):
        raise InputError(
            "Expected a backbone with one input of shape (height, width, 1 or 3 channels). "
            f"Received inputs of {[tuple(each.shape[1:]) for each in inputs]}."
        )
    return shape[0], shape[1], shape[2] if shape[2:] else 1


def _features(
    network: keras.Model, images: keras.KerasTensor, pooling: str | None
) -> keras.KerasTensor:
    """One float32 vector an image: feature maps are averaged, and tokens are pooled."""
    inputs = getattr(network, "inputs", None)
    if inputs and len(inputs[0].shape) == 3:
        images = layers.Reshape(images.shape[1:3])(images)
    structure = network.input if inputs and not isinstance(network, keras.Sequential) else images
    try:
        outputs = keras.tree.flatten(network(keras.tree.pack_sequence_as(structure, [images])))
        if any(0 in output.shape for output in outputs):
            raise ValueError("nothing is left of them")
    except ValueError as error:
        reason = re.sub(r"(?s)^Exception encountered.*?\n|\x1b\[\d*m", "", str(error)).strip()
        raise InputError(
            f"The backbone cannot take images of shape {images.shape[1:]} "
            f"({first_line(ValueError(reason))}). Set image_size to a size that it takes."
        ) from error
    if len(outputs) > 1 or not 2 <= len(outputs[0].shape) <= 4:
        raise InputError(
            "Expected a backbone with one output of features, feature maps or tokens. "
            f"Received outputs of {[tuple(each.shape[1:]) for each in outputs]}."
        )
    features = outputs[0]
    if pooling and len(features.shape) != 3:
        raise InputError("The backbone gives no tokens to pool. Remove pooling.")
    if len(features.shape) == 4:
        features = layers.GlobalAveragePooling2D()(features)
    elif len(features.shape) == 3:
        no_class_token = any(type(each).__name__.startswith("Swin") for each in all_layers(network))
        averaged = pooling == "mean" if pooling else no_class_token
        features = layers.GlobalAveragePooling1D()(features) if averaged else features[:, 0]
    return keras.ops.cast(features, "float32")
