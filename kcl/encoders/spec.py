"""From a backbone's name, file or model to an encoder."""

import hashlib
import os
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from kcl.encoders.backbones import build_backbone, standardize
from kcl.encoders.encoder import Encoder
from kcl.encoders.patches import LARGEST_SIDE, build_patch_backbone
from kcl.encoders.presets import load_preset
from kcl.options.experiment import NetworkOptions
from kcl.pipelines.errors import InputError, first_line
from kcl.pipelines.images import DEFAULT_SIZE, FormatRequest
from kcl.pipelines.randomness import generator
from kcl.pipelines.sources import Source
from kcl.startup import check_keras

CustomObjects = dict[str, Any] | None
_UNLOADABLE = (ValueError, TypeError, KeyError, OSError, ImportError, zipfile.BadZipFile)


@dataclass(frozen=True)
class EncoderSpec:
    """An encoder that may still be waiting to learn the size of its images from the data."""

    options: NetworkOptions
    network: keras.Model | None = None  # None for one of ours
    custom_objects: CustomObjects = None

    def __post_init__(self) -> None:
        check_keras()

    @classmethod
    def of(
        cls, options: NetworkOptions, model: keras.Model | None, custom_objects: CustomObjects
    ) -> "EncoderSpec":
        """The backbone that the options name, unless the caller has a model in hand."""
        if model is not None:
            return cls.around(model, options, custom_objects)
        if options.backbone_kind == "built in":
            return cls(options)
        if options.backbone_kind == "preset":
            return cls(*load_preset(options))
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
        size = (height, width) if height and width else (side, side) if side else None
        largest = LARGEST_SIDE if self.options.backbone == "patches" else DEFAULT_SIZE
        return FormatRequest(size, channels, self.options.resize or "stretch", largest)

    @property
    def fingerprint(self) -> str | None:
        if self.network is None:
            return None
        return hashlib.sha256(b"".join(w.tobytes() for w in self.network.get_weights())).hexdigest()

    @property
    def looks_untrained(self) -> bool:
        """Training leaves no bias, gain or running statistic with all its entries equal."""
        weights = [] if self.network is None else self.network.get_weights()
        return not any(np.ptp(weight) for weight in weights if weight.ndim == 1)

    def build(self, first_task: Source, seed: int) -> Encoder:
        format = first_task.format
        if self.options.backbone == "patches":
            backbone = build_patch_backbone(first_task, self.options.width, seed)
        elif self.network is None:
            backbone = build_backbone(self.options, format, seed)
        else:
            pixels = keras.Input(format.shape, name="pixels")
            inputs = standardize(pixels, self.options.pixel_mean, self.options.pixel_std)
            backbone = keras.Model(pixels, _features(self.network, inputs), name="backbone")
            # The copy leaves the caller's model alone, and shows now that it will load later.
            backbone = round_trip(backbone, self.custom_objects)
            random = generator(seed, "dropout")
            for state in random_states(backbone):
                state.assign([random.integers(2**31), 0])
        if self.options.freeze_backbone:
            backbone.trainable = False
        return Encoder(backbone, format)


def name_and_model(backbone: Any) -> tuple[Any, keras.Model | None]:
    """A model in memory goes by the name of a file, and takes a file's options."""
    if isinstance(backbone, keras.Model):
        return "model.keras", backbone
    return (os.fspath(backbone) if isinstance(backbone, os.PathLike) else backbone), None


def random_states(model: keras.Model) -> list[keras.Variable]:
    """The variables, such as Dropout's seed, that a `.keras` file does not hold."""
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]


def load_model(path: Path, custom_objects: CustomObjects, what: str | None = None) -> keras.Model:
    check_keras()
    path = path.expanduser()
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the path of a .keras file.")
    try:
        return keras.saving.load_model(path, custom_objects, compile=False, safe_mode=True)
    except _UNLOADABLE as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        raise InputError(
            f"{what or path} does not load ({first_line(cause)}).\nIt must be a whole .keras model "
            "without Lambda layers. Name your own layers in custom_objects, or register them in a "
            "module and give --import_module."
        ) from error


def round_trip(model: keras.Model, custom_objects: CustomObjects) -> keras.Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        try:
            model.save(path)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"The backbone cannot be saved ({first_line(error)}). Give its layers get_config()."
            ) from error
        return load_model(path, custom_objects, "A saved copy of the backbone")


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


def _features(network: keras.Model, images: keras.KerasTensor) -> keras.KerasTensor:
    """One float32 vector an image: feature maps are averaged, and tokens give their first."""
    inputs = getattr(network, "inputs", None)
    if inputs and len(inputs[0].shape) == 3:
        images = layers.Reshape(images.shape[1:3])(images)
    structure = network.input if inputs and not isinstance(network, keras.Sequential) else images
    outputs = keras.tree.flatten(network(keras.tree.pack_sequence_as(structure, [images])))
    if len(outputs) > 1 or not 2 <= len(outputs[0].shape) <= 4:
        raise InputError(
            "Expected a backbone with one output of features, feature maps or tokens. "
            f"Received outputs of {[tuple(each.shape[1:]) for each in outputs]}."
        )
    features = outputs[0]
    if len(features.shape) == 4:
        features = layers.GlobalAveragePooling2D()(features)
    return keras.ops.cast(features[:, 0] if len(features.shape) == 3 else features, "float32")
