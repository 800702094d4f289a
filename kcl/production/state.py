"""All that a learner knows at one moment, and its stored form."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import keras
import numpy as np

from kcl.encoders.networks import CustomObjects, EncoderSpec
from kcl.engine.loop import new_memory
from kcl.engine.state import Arrays, get_state, lasting_variables, set_state
from kcl.methods.shared.method import Method
from kcl.options.learner import LearnerSettings
from kcl.options.methods import MethodOptions
from kcl.options.registry import Entry
from kcl.pipelines.images import FormatRequest, ImageFormat
from kcl.pipelines.memory import ReplayMemory
from kcl.production.store import Version


@dataclass(frozen=True)
class Features:
    """Features with their class ids."""

    values: np.ndarray
    labels: np.ndarray

    @classmethod
    def none(cls, width: int) -> "Features":
        return cls(np.zeros((0, width), np.float32), np.zeros(0, np.int32))

    def take(self, rows: np.ndarray) -> "Features":
        return Features(self.values[rows], self.labels[rows])

    def __add__(self, other: "Features") -> "Features":
        return Features(
            np.vstack([self.values, other.values]), np.append(self.labels, other.labels)
        )


@dataclass
class LearnerState:
    entry: Entry
    method: Method
    memory: ReplayMemory | None
    format: ImageFormat
    names: list[str | None]  # by class id; None once a class is forgotten
    held_out: Features  # kept under a frozen backbone, to score later updates
    history: list[dict[str, Any]] = field(default_factory=list)
    network: dict[str, Any] = field(default_factory=dict)  # the options that made the backbone

    @classmethod
    def blank(
        cls,
        entry: Entry,
        options: MethodOptions,
        backbone: keras.Model,
        format: ImageFormat,
        capacity: int,
        seed: int,
    ) -> "LearnerState":
        method = entry.method_class()(backbone, options, capacity, seed)
        held_out = Features.none(method.feature_width)
        return cls(entry, method, new_memory(options, format), format, [], held_out)

    @classmethod
    def read(
        cls, version: Version, entry: Entry, custom_objects: CustomObjects = None
    ) -> "LearnerState":
        stored, backbone = version.description(), version.backbone(custom_objects)
        if stored["frozen_backbone"]:
            backbone.trainable = False
        format, names = ImageFormat(**stored["image_format"]), stored["classes"]
        options = entry.options(**stored["options"])
        state = cls.blank(entry, options, backbone, format, len(names), stored["seed"])
        state.restore(version.arrays())
        return replace(state, names=names, history=stored["history"], network=stored["network"])

    @property
    def ids(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.names) if name is not None}

    @property
    def options(self) -> MethodOptions:
        return self.method.options

    @property
    def seed(self) -> int:
        return self.method.seed

    @property
    def request(self) -> FormatRequest:
        return FormatRequest.exactly(self.format)

    def grown(self, new_names: list[str], options: MethodOptions) -> "LearnerState":
        """A copy with room for more classes. It shares the backbone."""
        names, method = [*self.names, *new_names], self.method
        copy = self.blank(
            self.entry, options, method.backbone, self.format, len(names), method.seed
        )
        copy.restore(self.arrays())
        return replace(copy, names=names, history=list(self.history), network=self.network)

    def description(self) -> dict[str, Any]:
        return {
            "method": self.entry.name,
            "options": asdict(self.options),
            "seed": self.seed,
            "image_format": asdict(self.format),
            "frozen_backbone": not self.method.backbone.trainable,
            "network": self.network,
            "classes": self.names,
            "history": self.history,
        }

    def arrays(self) -> Arrays:
        arrays = get_state(self.method, self._variables())
        arrays |= {
            "held_out/features": self.held_out.values,
            "held_out/labels": self.held_out.labels,
        }
        return arrays | ({} if self.memory is None else self.memory.state())

    def restore(self, arrays: Arrays) -> None:
        set_state(self.method, self._variables(), arrays)
        self.held_out = Features(arrays["held_out/features"], arrays["held_out/labels"])
        if self.memory is not None:
            self.memory.restore(arrays)

    def _variables(self) -> dict[str, keras.Variable]:
        """All but the backbone's weights, which its own file holds."""
        in_file = set(map(id, self.method.backbone.weights))
        return {n: v for n, v in lasting_variables(self.method).items() if id(v) not in in_file}

    def forget(self, label: int) -> None:
        self.method.forget(label)
        self.names[label] = None
        self.held_out = self.held_out.take(self.held_out.labels != label)
        if self.memory is not None:
            self.memory.keep(self.memory.labels != label)


class EmptyState:
    """What stands in for `LearnerState` until the first data has decided the image format."""

    memory = None

    def __init__(self, spec: EncoderSpec, settings: LearnerSettings) -> None:
        self.spec, self.request, self._network = spec, spec.request, settings.network
        self.entry, self.options, self.seed = settings.method, settings.options, settings.seed
        self.ids: dict[str, int] = {}
        self.history: list[dict[str, Any]] = []

    def build(self, format: ImageFormat) -> LearnerState:
        backbone = self.spec.build(format, self.seed)
        blank = LearnerState.blank(self.entry, self.options, backbone, format, 1, self.seed)
        return replace(blank, network=asdict(self._network))
