"""All that a learner knows at one moment, and its stored form."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from kcl.classifiers.novelty import Novelty
from kcl.encoders.encoder import Encoder
from kcl.encoders.files import CustomObjects, load_model, round_trip
from kcl.encoders.spec import EncoderSpec
from kcl.engine.state import State
from kcl.errors import InputError, first_few
from kcl.learner.calibration import calibration_error, fit_sharpness
from kcl.learner.repeats import SeenImages
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.methods.variables import (
    Arrays,
    grown,
    lasting_variables,
    mismatches,
)
from kcl.options.learner import LearnerSettings
from kcl.options.methods import MethodOptions
from kcl.options.registry import Entry
from kcl.pipelines.images.image_format import FormatRequest, ImageFormat
from kcl.pipelines.sources import Source, rank_among_equals
from kcl.store import migrations
from kcl.store.atomic import Damaged, blaming
from kcl.store.versions import Version

_HELD_OUT_PER_CLASS = 100


@dataclass(frozen=True)
class Features:
    """Features with their class ids and, where those are known, their images' digests and names."""

    values: np.ndarray
    labels: np.ndarray
    digests: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, labels: np.ndarray) -> "Features":
        return cls(values, labels, np.zeros(len(labels), np.uint64), np.full(len(labels), ""))

    @classmethod
    def none(cls, width: int) -> "Features":
        return cls.of(np.zeros((0, width), np.float32), np.zeros(0, np.int32))

    def take(self, rows: np.ndarray) -> "Features":
        return Features(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "Features") -> "Features":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Features(*map(np.concatenate, pairs))

    def latest(self) -> "Features":
        """As many of each class as a learner holds on to."""
        return self.take(rank_among_equals(self.labels[::-1])[::-1] < _HELD_OUT_PER_CLASS)


@dataclass
class LearnerState(State):
    held_out: Features  # kept under a frozen backbone, to score later updates
    history: list[dict[str, Any]] = field(default_factory=list)
    network: dict[str, Any] = field(default_factory=dict)  # the options that made the backbone
    custom_objects: CustomObjects = None  # with which the backbone can be copied
    novelty: Novelty | None = None  # if the features have stayed fixed since the first class came
    sharpness: float | None = None  # multiplies the logits, if the scores are calibrated
    seen: SeenImages = field(default_factory=SeenImages.none)
    untraced: frozenset[int] = frozenset()  # the classes with images that `seen` lacks

    @classmethod
    def read(
        cls, version: Version, entry: Entry, custom_objects: CustomObjects = None
    ) -> "LearnerState":
        stored = version.description()
        backbone = load_model(version.backbone_path(), custom_objects)
        if stored["frozen_backbone"]:
            backbone.trainable = False
        with blaming(version.description_path):
            format = ImageFormat(**stored["image_format"])
            if format.shape != backbone.input_shape[1:]:
                raise ValueError("its image_format is not that of backbone.keras")
            try:
                options = entry.options(**migrations.method_options(stored["options"], entry))
            except InputError as error:
                raise ValueError(error) from error
        encoder = Encoder(backbone, format)
        state = cls.build(
            entry,
            encoder,
            options,
            stored["classes"],
            seed=stored["seed"],
            held_out=Features.none(encoder.width),
            history=stored["history"],
            network=stored["network"],
            custom_objects=custom_objects,
            sharpness=stored["sharpness"],
            untraced=frozenset(stored["untraced"]),
        )
        arrays = version.arrays()
        path = version.path / "state.npz"
        try:
            with blaming(path):
                state.restore(
                    migrations.state_arrays(
                        arrays, stored["format_version"], entry.name, state._variables()
                    )
                )
        except InputError as error:
            raise Damaged(f"{path} does not go with learner.json. {error}") from error
        return state

    @property
    def request(self) -> FormatRequest:
        return FormatRequest.exactly(self.format)

    @property
    def image_counts(self) -> dict[str, int | None]:
        counts = np.bincount(self.seen.labels, self.seen.learned, len(self.names)).astype(float)
        untraced = sorted(self.untraced)
        counts[untraced] = np.nan
        if isinstance(self.method, ClosedForm):
            copies = 1 + self.method.options.mirror_images
            counts[untraced] = self.method.predictor.class_sizes()[untraced] / copies
        return {n: None if np.isnan(counts[i]) else int(counts[i]) for n, i in self.ids.items()}

    @property
    def features_are_final(self) -> bool:
        """No later update will change an image's feature."""
        if isinstance(self.method, ClosedForm):
            return self.method.features_are_final
        return self.method.image_encoder.frozen

    @property
    def shapes_its_encoder(self) -> bool:
        """Whether the images of its next update will leave their mark on the features."""
        fits_filters = not self.history and self.network.get("backbone") == "patches"
        return fits_filters or not self.features_are_final

    def grown(
        self, new_names: list[str], options: MethodOptions, precision: str = "float32"
    ) -> "LearnerState":
        """A copy with room for more classes. Under one strategy, it shares the backbone."""
        encoder = self._encoder_in_this_strategy()
        arrays = self.arrays()
        if options != self.options:  # at the old capacity, so that only the options can show
            alike = self._rebuilt(encoder, options, self.names, "float32")
            problems = mismatches(alike._variables(), arrays)
            if problems:
                raise InputError(f"These options do not fit the learner: {first_few(problems, 3)}.")
        larger = self._rebuilt(encoder, options, [*self.names, *new_names], precision)
        larger.restore(grown(larger._variables(), arrays))
        return larger

    def _encoder_in_this_strategy(self) -> Encoder:
        encoder = self.method.image_encoder
        if encoder.strategy is tf.distribute.get_strategy():
            return encoder
        backbone = round_trip(encoder.backbone, self.custom_objects)
        if encoder.frozen:
            backbone.trainable = False
        return Encoder(backbone, encoder.format)

    def _rebuilt(
        self, encoder: Encoder, options: MethodOptions, names: list[str | None], precision: str
    ) -> "LearnerState":
        """A copy whose method and memory are new, and have learned nothing."""
        new = State.build(self.entry, encoder, options, names, seed=self.seed, precision=precision)
        return replace(self, **vars(new), history=list(self.history))

    def description(self) -> dict[str, Any]:
        return {
            "method": self.entry.name,
            "options": asdict(self.options),
            "seed": self.seed,
            "image_format": asdict(self.format),
            "frozen_backbone": self.method.image_encoder.frozen,
            "network": self.network,
            "classes": self.names,
            "history": self.history,
            "sharpness": self.sharpness,
            "untraced": sorted(self.untraced),
        }

    def arrays(self) -> Arrays:
        arrays = self.arrays_of(self._variables())
        arrays |= self.seen.arrays() | {
            "held_out/features": self.held_out.values,
            "held_out/labels": self.held_out.labels,
            "held_out/digests": self.held_out.digests,
            "held_out/names": self.held_out.names,
        }
        return arrays if self.novelty is None else arrays | self.novelty.arrays()

    def restore(self, arrays: Arrays) -> None:
        self.assign(self._variables(), arrays)
        held_out = Features.of(arrays["held_out/features"], arrays["held_out/labels"])
        later = {name: arrays.get(f"held_out/{name}") for name in ("digests", "names")}
        self.held_out = replace(held_out, **{n: a for n, a in later.items() if a is not None})
        self.novelty = Novelty.restored(arrays)
        self.seen = SeenImages.restored(arrays)

    def _variables(self) -> dict[str, keras.Variable]:
        """All but the backbone's weights, which its own file holds."""
        in_file = set(map(id, self.method.backbone.weights))
        return {n: v for n, v in lasting_variables(self.method).items() if id(v) not in in_file}

    def forget(self, label: int) -> None:
        super().forget(label)
        self.held_out = self.held_out.take(self.held_out.labels != label)
        self.seen = self.seen.take(self.seen.labels != label)
        if self.novelty is not None:
            self.novelty = self.novelty.without(label).referred_to(self.held_out.values, ())
        if len(self.held_out.labels):
            self.calibrate(self.held_out)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(logits * np.float32(self.sharpness or 1.0), axis=1))

    def calibrate(self, validation: Features) -> float | None:
        """Returns the error that is left on these features, or None if they cannot serve."""
        self.sharpness = None
        if len(self.ids) < 2 or not len(validation.labels):
            return None
        logits = self.logits(validation.values)
        columns = np.searchsorted([*self.ids.values()], validation.labels)
        self.sharpness = fit_sharpness(logits, columns)
        return calibration_error(self.sharpness * logits, columns)


class EmptyState:
    """What stands in for `LearnerState` until the first data has decided the image format."""

    memory = None

    def __init__(self, spec: EncoderSpec, settings: LearnerSettings) -> None:
        self.spec = spec
        self.request = spec.request
        self.settings = settings
        self.entry = settings.method
        self.options = settings.options
        self.seed = settings.seed
        self.ids: dict[str, int] = {}
        self.history: list[dict[str, Any]] = []

    def build(self, first_task: Source) -> LearnerState:
        encoder = self.spec.build(first_task, self.seed)
        return LearnerState.build(
            self.entry,
            encoder,
            self.options,
            names=[],
            seed=self.seed,
            held_out=Features.none(encoder.width),
            network=asdict(self.settings.network),
            custom_objects=self.spec.custom_objects,
            novelty=Novelty.none(encoder.width),
        )
