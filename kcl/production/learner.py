"""The Learner: a classifier that can be taught more classes later, in another process."""

import copy
import logging
import os
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import keras

from kcl.encoders.spec import CustomObjects, EncoderSpec, load_model
from kcl.options.learner import LearnerSettings, UpdateOptions, options_for_update
from kcl.options.methods import MethodOptions
from kcl.options.registry import METHODS, find_method
from kcl.pipelines import datasets
from kcl.pipelines.errors import InputError, did_you_mean
from kcl.pipelines.images import FormatRequest
from kcl.pipelines.names import normalize, refuse_look_alikes
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Data
from kcl.production import adoption, updates
from kcl.production.exports import WRITERS
from kcl.production.prediction import predictions, unlabelled
from kcl.production.reports import Prediction, Report, Scores
from kcl.production.state import EmptyState, LearnerState
from kcl.production.store import Store
from kcl.storage import atomic_folder

PathLike = str | os.PathLike[str]
Range = tuple[float, float] | None


class Learner:
    """Get one from `create`, `adopt` or `load`. docs/production.md is its manual."""

    def __init__(self, start: LearnerState | EmptyState) -> None:
        self._state = start
        self._revisions: set[str] = set()  # the stored versions that this learner may replace

    @classmethod
    def create(
        cls,
        backbone: PathLike | keras.Model = "resnet18",
        method: str | None = None,
        *,
        custom_objects: CustomObjects = None,
        **options: Any,
    ) -> Self:
        """A learner that knows no class yet. `options` are kcl.update's flags."""
        own_model = isinstance(backbone, keras.Model)
        name = "model.keras" if own_model else os.fspath(backbone)
        settings = LearnerSettings.from_values({"backbone": name, "method": method, **options})
        if own_model:
            spec = EncoderSpec.around(backbone, settings.network, custom_objects)
        else:
            spec = EncoderSpec.from_options(settings.network, custom_objects)
        fine_tuning = spec.network is not None and not settings.network.freeze_backbone
        if fine_tuning and "learning_rate" not in options and spec.looks_untrained:
            logging.getLogger("kcl").warning(
                f"The backbone looks untrained, and the default learning_rate of "
                f"{settings.options.learning_rate:g} is for fine-tuning. Try learning_rate=0.001."
            )
        return cls(EmptyState(spec, settings))

    @classmethod
    def adopt(
        cls,
        model: PathLike | keras.Model,
        class_names: Sequence[str],
        examples: Any,
        *,
        feature_layer: str | None = None,
        eval_data: Any = None,
        pixel_range: Range = None,
        validation_fraction: float = 0.0,
        custom_objects: CustomObjects = None,
        **options: Any,
    ) -> Self:
        """Keep a classifier's features, and learn its classes again from a few examples of each."""
        if not isinstance(model, keras.Model):
            model = load_model(local_path(model, "The model"), custom_objects)
        names = adoption.checked_names(class_names)
        backbone = adoption.without_classifier(model, len(names), feature_layer)
        learner = cls.create(backbone, custom_objects=custom_objects, **options)
        assert isinstance(learner._state, EmptyState)
        original = replace(learner._state.spec, network=model)
        how = UpdateOptions(pixel_range=pixel_range, validation_fraction=validation_fraction)
        data = adoption.in_order_of(names, learner._read_for_training(examples, how, names))
        judged = data if eval_data is None else learner._read(eval_data, how, names, data)
        learner._update(data, None, how, learner._state.options, ())
        state = learner._taught
        agreement = adoption.agreement(original, state, judged.test or judged.train)
        state.history[-1] |= {"action": "adopt", "agreement": agreement}
        return learner

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        previous: bool = False,
        method: str | None = None,
        custom_objects: CustomObjects = None,
    ) -> Self:
        """A file never causes an import: a method of your own is named here, by `method`."""
        store = Store(local_path(path, "A learner's folder"))
        version = store.version(previous)
        named = version.description()["method"]
        if named not in METHODS and method is None:
            raise InputError(
                f"{path} was made with the method {named!r}. If you trust that code, "
                "name it with the method option."
            )
        if named in METHODS and method not in (None, named):
            raise InputError(f"{path} uses {named}, and its method cannot change.")
        learner = cls(LearnerState.read(version, find_method(method or named), custom_objects))
        replaceable = [version, store.version()] if previous else [version]
        learner._revisions = {each.description()["revision"] for each in replaceable}
        return learner

    @property
    def class_names(self) -> list[str]:
        """In the order in which they were learned."""
        return list(self._state.ids)

    @property
    def history(self) -> list[dict[str, Any]]:
        return copy.deepcopy(self._state.history)

    @property
    def stored_images(self) -> int:
        return len(self._state.memory or ())

    @property
    def agreement(self) -> float | None:
        """For an adopted model: on what percentage of images it gave the original's label."""
        return self.history[0].get("agreement") if self.history else None

    def learn(
        self,
        data: Any,
        *,
        eval_data: Any = None,
        class_names: Sequence[str] | None = None,
        pixel_range: Range = None,
        validation_fraction: float = 0.0,
        max_forgetting: float | None = None,
        dry_run: bool = False,
        precision: str = "float32",
        strategy: str = "single",
        devices: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **options: Any,
    ) -> Report:
        """Learn new classes, more of known ones, or both. If it raises, nothing has changed.

        `data` is a folder, an .npz file, a pair (images, labels) or a tf.data.Dataset.
        `options` change the method's options, for this update and later ones.
        """
        how = UpdateOptions(
            pixel_range, validation_fraction, max_forgetting, dry_run, precision, strategy, devices
        )
        changed = options_for_update(self._state.entry, self._state.options, options)
        train = self._read_for_training(data, how, class_names)
        extra = None if eval_data is None else self._read(eval_data, how, class_names, train)
        return self._update(train, extra, how, changed, callbacks)

    def evaluate(
        self,
        data: Any = None,
        *,
        class_names: Sequence[str] | None = None,
        pixel_range: Range = None,
    ) -> Scores:
        """Score the known classes on `data` (its test split, if any), or on held-out features."""
        state = self._taught
        if data is None:
            return updates.score(state, state.held_out)
        loaded = self._read(data, UpdateOptions(pixel_range), class_names)
        source = updates.under_ids(loaded.test or loaded.train, loaded.class_names, state.ids)
        if not len(source):
            raise InputError("The data has none of the learner's classes. Check their names.")
        return updates.score(state, updates.features_of(state, source))

    def predict(
        self, images: Any, *, top_k: int = 1, pixel_range: Range = None
    ) -> list[Prediction]:
        """`images` is a file, a folder, a list of those, or a batch or list of arrays."""
        if top_k < 1:
            raise InputError(f"top_k must be at least 1. Received {top_k}.")
        state = self._taught
        source, paths = unlabelled(images, state.format, UpdateOptions(pixel_range).pixel_range)
        return list(predictions(state, source, paths, top_k))

    def rename(self, name: str, new_name: str) -> None:
        state, label, new_name = self._taught, self._id(name), normalize(new_name)
        others = [other for other, own in state.ids.items() if own != label]
        if new_name in others:
            raise InputError(f"There is a class {new_name!r} already. Choose another name.")
        refuse_look_alikes([*others, new_name])
        state.history.append(updates.event("rename", name=state.names[label], to=new_name))
        state.names[label] = new_name

    def forget(self, name: str) -> None:
        """Remove a class and its stored images. The next save drops the previous version too."""
        state, label = self._taught, self._id(name)
        if len(state.ids) == 1:
            raise InputError(f"{name!r} is the only class. Delete the learner instead.")
        state.history.append(updates.event("forget", name=state.names[label], id=label))
        state.forget(label)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Add a version to the folder. One that this learner has not seen needs `overwrite`."""
        state, store = self._taught, Store(local_path(path, "A learner's folder"))
        with store.locked():
            current = store.version().description() if store.versions() and not overwrite else {}
            if current and current["revision"] not in self._revisions:
                raise InputError(
                    f"{path} holds a version that this learner did not start from. Load that one "
                    "and learn again, save elsewhere, or pass overwrite=True."
                )
            forgotten = {label for label, name in enumerate(state.names) if name is None}
            before = current.get("classes", [])
            holds_forgotten = any(
                before[label] is not None for label in forgotten if label < len(before)
            )
            revision = uuid.uuid4().hex
            store.add(
                state.description() | {"revision": revision},
                state.method.backbone,
                state.arrays(),
                keep_previous=not (holds_forgotten or (overwrite and forgotten)),
            )
        self._revisions.add(revision)

    def export(self, path: PathLike, *, format: str = "saved_model") -> None:
        """Write a new folder for serving: a SavedModel, or model.keras and class_names.json."""
        state, folder = self._taught, local_path(path, "An export")
        if format not in WRITERS:
            raise InputError(f"format must be one of {', '.join(WRITERS)}. Received {format!r}.")
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            raise InputError(f"{folder} exists already. Export each version to a new folder.")
        with atomic_folder(folder) as partial:
            WRITERS[format](state, partial)

    @property
    def _taught(self) -> LearnerState:
        if not isinstance(self._state, LearnerState):
            raise InputError("The learner knows no class yet. Call learn first.")
        return self._state

    def _id(self, name: str) -> int:
        ids = self._taught.ids
        if normalize(name) not in ids:
            raise InputError(f"There is no class {name!r}.{did_you_mean(name, ids)}")
        return ids[normalize(name)]

    def _read(
        self, data: Any, how: UpdateOptions, names: Sequence[str] | None, like: Data | None = None
    ) -> Data:
        request = FormatRequest.exactly(like.train.format) if like else self._state.request
        return datasets.load(data, request, how.pixel_range, names)

    def _read_for_training(
        self, data: Any, how: UpdateOptions, names: Sequence[str] | None
    ) -> Data:
        loaded = self._read(data, how, names)
        if not how.validation_fraction:
            return loaded
        if loaded.test is not None:
            raise InputError("The data has a test split of its own. Remove validation_fraction.")
        train, held_out = loaded.train.hold_out(how.validation_fraction, self._state.seed)
        return replace(loaded, train=train, test=held_out)

    def _update(
        self,
        data: Data,
        extra: Data | None,
        how: UpdateOptions,
        options: MethodOptions,
        callbacks: Sequence,
    ) -> Report:
        state = self._state
        state = state.build(data.train.format) if isinstance(state, EmptyState) else state
        update = updates.Update(state, data, extra, options, how)
        if how.dry_run:
            return update.plan()
        self._state, report = update.apply(callbacks)
        return report
