"""All that a learner knows at one moment.

Once a `Learner` holds a state, nothing changes it. So any thread may read it while another one
builds the next.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from kcl.classifiers.novelty import Novelty
from kcl.encoders.encoder import Encoder
from kcl.encoders.files import CustomObjects, round_trip
from kcl.encoders.spec import EncoderSpec
from kcl.engine.state import State
from kcl.errors import InputError, first_few
from kcl.learner.calibration import Calibration
from kcl.learner.catalogue import Catalogue, Rows
from kcl.learner.history import event
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.methods.variables import grown, lasting_variables, mismatches
from kcl.options.learner import LearnerSettings, Thresholds
from kcl.options.methods import MethodOptions
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.images.pixels import PixelRange
from kcl.pipelines.sources import Source

_BRINGING_IMAGES = ("train", "adopt", "learn", "sync", "merge")


def all_views(
    batches: Iterable[tuple[np.ndarray, np.ndarray]],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of a catalogue's features as a classifier takes them, with a row for each view."""
    for features, labels in batches:
        yield features.reshape(-1, features.shape[-1]), np.repeat(labels, features.shape[1])


@dataclass(frozen=True)
class Deletion:
    """What one change took out, so that older versions and feature caches can lose it too."""

    digests: np.ndarray
    originals: np.ndarray  # the digests of what they were made from: pixels, and files
    classes: frozenset[str]  # of those images, under every name that they have had
    forgotten: frozenset[str]  # those of them that were to go as a whole


@dataclass
class LearnerState(State):
    catalogue: Catalogue = field(default_factory=Catalogue)
    untraced: frozenset[int] = frozenset()  # the classes with images that have no row at all
    former_names: dict[str, int] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    network: dict[str, Any] = field(default_factory=dict)  # the options that made the backbone
    keep_features: bool = True
    pixel_range: PixelRange = None
    thresholds: Thresholds = field(default_factory=Thresholds)
    novelty: Novelty | None = None  # if the features have stayed fixed since the first class came
    calibration: Calibration = field(default_factory=Calibration)
    inherited_calibration: Calibration = field(default_factory=Calibration)  # see assessment.py
    custom_objects: CustomObjects = None  # with which the backbone can be copied
    loaded_events: int = 0  # how long its history was when it was loaded
    deletions: tuple[Deletion, ...] = ()  # since it was created or loaded; they are never stored

    # Classes

    @property
    def ids_by_any_name(self) -> dict[str, int]:
        return self.former_names | self.ids

    def all_names(self, labels: Iterable[int]) -> frozenset[str]:
        """Those that these classes have, and those that they had."""
        wanted = set(labels)
        return frozenset(name for name, label in self.ids_by_any_name.items() if label in wanted)

    def class_sizes(self) -> np.ndarray:
        """How many images of each class it has learned. Those without a row count as endless."""
        sizes = self.catalogue.class_sizes(len(self.names)).astype(float)
        sizes[list(self.untraced)] = np.inf
        return sizes

    @property
    def image_counts(self) -> dict[str, int | None]:
        counts = self.class_sizes()
        if isinstance(self.method, ClosedForm):
            untraced = list(self.untraced)
            counts[untraced] = (
                self.method.predicting_classifier.class_sizes()[untraced] / self.views
            )
        return {
            name: int(counts[label]) if np.isfinite(counts[label]) else None
            for name, label in self.ids.items()
        }

    def classes_with_bare_sums(self) -> np.ndarray:
        """A mask of those that have learned images whose features are not kept."""
        marked = self.catalogue.class_sizes(len(self.names), ~self.catalogue.has_features) > 0
        marked[list(self.untraced)] = True
        return marked

    def classes_beyond_scoring(self) -> np.ndarray:
        """A mask of those that have learned images which cannot be left out."""
        if not isinstance(self.method, ClosedForm):
            return self.class_sizes() > 0
        trained_on = self.catalogue.rows.shaped_features & self.trains_features
        return self.classes_with_bare_sums() | (
            self.catalogue.class_sizes(len(self.names), trained_on) > 0
        )

    @property
    def updates(self) -> int:
        """How many changes have brought images."""
        return sum(entry["action"] in _BRINGING_IMAGES for entry in self.history)

    def after(self, action: str, **details: Any) -> "LearnerState":
        """With one more entry in its history."""
        if action in _BRINGING_IMAGES:
            details["update"] = self.updates + 1
        return replace(self, history=[*self.history, event(action, **details)])

    # Features

    @property
    def request(self) -> FormatRequest:
        return FormatRequest.exactly(self.format)

    @property
    def width(self) -> int:
        return self.method.feature_width

    @property
    def views(self) -> int:
        """Of each image that it learns: the image, and maybe its mirror image."""
        return 1 + (isinstance(self.method, ClosedForm) and self.options.mirror_images)  # type: ignore[attr-defined]

    @property
    def trains_features(self) -> bool:
        """Gradient steps change its backbone, or did so in the first update."""
        if isinstance(self.method, ClosedForm):
            return self.method.adapts
        return not self.features_are_final

    @property
    def features_are_final(self) -> bool:
        """No later update will change an image's feature."""
        if isinstance(self.method, ClosedForm):
            return self.method.features_are_final
        return self.method.image_encoder.frozen and not self.method.overrides("grow")

    @property
    def next_update_shapes_features(self) -> bool:
        fits_filters = not self.history and self.network.get("backbone") == "patches"
        return fits_filters or not self.features_are_final

    def catalogued(self, rows: Rows, source: Source) -> Catalogue:
        """These rows, with the features of their images."""
        sources = [source, source.mirrored()][: self.views]
        embedded = zip(*map(self.method.image_encoder.embed_batches, sources), strict=True)
        batches = (np.stack([features for features, _ in views], axis=1) for views in embedded)
        return Catalogue.of(rows, batches)

    # Prediction

    @property
    def sharpness(self) -> float:
        """It multiplies the logits."""
        return self.calibration.sharpness or 1.0

    @property
    def unknown_above(self) -> np.float32:
        return np.float32(1 - self.thresholds.false_alarms)

    @cached_property
    def confident_from(self) -> float | None:
        precision = self.thresholds.precision
        return None if precision is None else self.calibration.least_score(precision)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(logits * np.float32(self.sharpness), axis=1))

    # Copies

    def variables(self) -> dict[str, keras.Variable]:
        """The method's, except the backbone's weights."""
        in_file = set(map(id, self.method.backbone.weights))
        lasting = lasting_variables(self.method)
        return {name: variable for name, variable in lasting.items() if id(variable) not in in_file}

    def copy(
        self,
        new_names: Sequence[str] = (),
        options: MethodOptions | None = None,
        precision: str = "float32",
        for_training: bool = False,
    ) -> "LearnerState":
        """One whose method and memory may be changed, with room for more classes."""
        options = options or self.options
        encoder = self._encoder_for_a_copy(for_training)
        arrays = self.arrays_of(self.variables())
        if options != self.options:  # at the old capacity, so that only the options can show
            alike = self._rebuilt(encoder, options, self.names, "float32")
            problems = mismatches(alike.variables(), arrays)
            if problems:
                raise InputError(f"These options do not fit the learner: {first_few(problems, 3)}.")
        larger = self._rebuilt(encoder, options, [*self.names, *new_names], precision)
        variables = larger.variables()
        larger.assign(variables, grown(variables, arrays))
        if self.novelty is not None:
            larger.novelty = self.novelty.relabelled(np.arange(len(self.names)), len(larger.names))
        return larger

    def _encoder_for_a_copy(self, for_training: bool) -> Encoder:
        """It shares the backbone, unless that is to be trained while this state is in use."""
        encoder = self.method.image_encoder
        will_change = for_training and bool(self.history) and not self.features_are_final
        if encoder.strategy is tf.distribute.get_strategy() and not will_change:
            return encoder.twin()
        backbone = round_trip(encoder.backbone, self.custom_objects)
        if encoder.frozen:
            backbone.trainable = False
        return Encoder(backbone, encoder.format)

    def _rebuilt(
        self, encoder: Encoder, options: MethodOptions, names: list[str | None], precision: str
    ) -> "LearnerState":
        """A copy whose method and memory are new, and have learned nothing."""
        new = State.build(
            self.entry,
            encoder,
            options,
            names,
            seed=self.seed,
            precision=precision,
            tasks_begun=self.method.tasks_begun,
        )
        return replace(self, **vars(new))


class EmptyState:
    """What stands in for `LearnerState` until the first data has decided the image format."""

    memory = None
    pixel_range = None
    deletions = ()

    def __init__(self, spec: EncoderSpec, settings: LearnerSettings) -> None:
        self.spec = spec
        self.request = spec.request.reducing_large_jpegs()
        self.settings = settings
        self.entry = settings.method
        self.options = settings.options
        self.seed = settings.seed
        self.ids: dict[str, int] = {}
        self.ids_by_any_name = self.ids
        self.history: list[dict[str, Any]] = []

    def build(self, first_task: Source) -> LearnerState:
        # If the first update is rejected, the next one must find the network as it was.
        is_adapted = getattr(self.options, "adapter_rank", 0) > 0
        stays = self.settings.network.freeze_backbone and not is_adapted
        encoder = self.spec.build(first_task, self.seed, weights_stay=stays)
        return LearnerState.build(
            self.entry,
            encoder,
            self.options,
            names=[],
            seed=self.seed,
            network=asdict(self.settings.network),
            keep_features=self.settings.keep_features,
            custom_objects=self.spec.custom_objects,
            novelty=Novelty.none(0, encoder.width),
        )
