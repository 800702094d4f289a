"""The Learner: a classifier that can be taught more classes later, in another process."""

import copy
import logging
import numbers
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np

from kcl.encoders.files import CustomObjects, load_model
from kcl.encoders.spec import EncoderSpec, name_and_model
from kcl.engine.housekeeping import leaving_no_kernels
from kcl.options.learner import LearnerSettings, UpdateOptions, options_for_update
from kcl.options.methods import MethodOptions
from kcl.options.registry import METHODS, Entry, find_method
from kcl.pipelines import datasets
from kcl.pipelines.errors import InputError, did_you_mean, first_few, through_tf_data
from kcl.pipelines.images import FormatRequest
from kcl.pipelines.names import ClassNames, normalize, refuse_look_alikes
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Data
from kcl.production import adoption, updates
from kcl.production.exports import WRITERS
from kcl.production.lessons import under_ids
from kcl.production.prediction import predictions, unlabelled
from kcl.production.reports import Prediction, Report, Scores
from kcl.production.state import EmptyState, LearnerState
from kcl.production.store import Store
from kcl.storage import atomic_folder

PathLike = str | os.PathLike[str]
Range = tuple[float, float] | None


class Learner:
    """An image classifier that can be taught more classes later, without the old images.

    Get one from `create`, `adopt` or `load`. Bad input to any of its methods raises
    `kcl.InputError` and leaves the learner as it was.

    Example:

    ```python
    learner = kcl.Learner.create("hf://timm/resnet18.a1_in1k")
    learner.learn("photos/march")
    learner.learn("photos/april")
    print(learner.predict("photo.jpg")[0].label)
    ```
    """

    def __init__(self, start: LearnerState | EmptyState) -> None:
        self._state = start
        self._revisions: set[str] = set()  # the stored versions that this learner may replace

    @classmethod
    def create(
        cls,
        backbone: PathLike | keras.Model = "resnet18",
        method: str | type | None = None,
        *,
        custom_objects: CustomObjects = None,
        **options: Any,
    ) -> Self:
        """Makes a learner that knows no class yet.

        Args:
            backbone: `"resnet18"`, `"mlp"`, `"patches"`, a keras-hub preset, a `.keras` file or a
                model.
            method: A name or a class. By default `ridge` on a frozen backbone, else `ccl_fp_plus`.
            custom_objects: Your own layers by name, as Keras takes them.
            **options: The flags of `kcl update` for the network and the method, and `seed`.

        Returns:
            The learner.
        """
        name, model = name_and_model(backbone)
        settings = LearnerSettings.from_values({"backbone": name, "method": method, **options})
        spec = EncoderSpec.of(settings.network, model, custom_objects)
        fine_tuning = spec.network is not None and not settings.network.freeze_backbone
        if fine_tuning and "learning_rate" not in options and spec.looks_untrained:
            logging.getLogger("kcl").warning(
                f"The backbone looks untrained, and the default learning_rate of "
                f"{settings.options.learning_rate:g} is for fine-tuning. Try learning_rate=0.001."
            )
        return cls(EmptyState(spec, settings))

    @classmethod
    @leaving_no_kernels()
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
        """Keeps a classifier's features, and learns its classes again from a few examples.

        Args:
            model: A Functional or Sequential classifier, or its `.keras` file.
            class_names: One for each of its outputs, in their order.
            examples: Some images of every class, in any form that `learn` takes.
            feature_layer: The layer that gives features. By default, the one before the last Dense.
            eval_data: Images on which to measure `agreement`.
            pixel_range: As in `learn`.
            validation_fraction: As in `learn`.
            custom_objects: As in `create`.
            **options: As in `create`. `input_range` is required.

        Returns:
            A learner that knows the model's classes.
        """
        if not isinstance(model, keras.Model):
            model = load_model(local_path(model, "The model"), custom_objects)
        names = adoption.checked_names(class_names)
        backbone = adoption.without_classifier(model, len(names), feature_layer)
        learner = cls.create(backbone, custom_objects=custom_objects, **options)
        assert isinstance(learner._state, EmptyState)
        original = replace(learner._state.spec, network=model)
        how = UpdateOptions(pixel_range=pixel_range, validation_fraction=validation_fraction)
        data = adoption.in_order_of(names, learner._read(examples, how, names))
        judged = data if eval_data is None else learner._read(eval_data, how, names, data)
        learner._update(learner._state, data, None, how, learner._state.options, ())
        if eval_data is None and validation_fraction:
            judged = replace(
                data, test=data.train.hold_out(validation_fraction, learner._state.seed)[1]
            )
        state = learner._taught
        agreement = adoption.agreement(original, state, judged.test or judged.train)
        state.history[-1] |= {"action": "adopt", "agreement": agreement}
        return learner

    @classmethod
    @leaving_no_kernels()
    def load(
        cls,
        path: PathLike,
        *,
        previous: bool = False,
        method: str | type | None = None,
        custom_objects: CustomObjects = None,
    ) -> Self:
        """Opens a saved learner, or the `model` folder of a run.

        Args:
            path: The folder.
            previous: Open the version before the current one.
            method: Your own method, if the learner uses one. A file never causes an import.
            custom_objects: As in `create`.

        Returns:
            The learner.
        """
        store = Store(local_path(path, "A learner's folder"))

        def read() -> Any:
            version = store.version(previous)
            stored = version.description()
            entry = _method_to_load(path, stored["method"], method)
            learner = cls(LearnerState.read(version, entry, custom_objects))
            learner._revisions = {stored["revision"]}
            if previous:
                learner._revisions.add(store.version().summary()[0])
            return learner

        return store.reading(read)

    @property
    def class_names(self) -> list[str]:
        """The known classes, in the order in which they were learned."""
        return list(self._state.ids)

    @property
    def history(self) -> list[dict[str, Any]]:
        """One entry for each update, renaming and forgetting, oldest first."""
        return copy.deepcopy(self._state.history)

    @property
    def stored_images(self) -> int:
        """How many training images its replay memory holds."""
        return len(self._state.memory or ())

    @property
    def agreement(self) -> float | None:
        """For an adopted model: on what percentage of images it gave the original's label."""
        return self.history[0].get("agreement") if self.history else None

    @leaving_no_kernels()
    def learn(
        self,
        data: Any,
        *,
        eval_data: Any = None,
        class_names: ClassNames = None,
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
        """Learns new classes, more images of known ones, or both.

        Args:
            data: A folder of class folders, an `.npz` file, a pair `(images, labels)` or a
                `tf.data.Dataset` of such pairs. The images of a pair may be paths.
            eval_data: More images to score the update on, in any of those forms.
            class_names: The names that integer labels stand for.
            pixel_range: Black and white, for images that are not 8-bit.
            validation_fraction: Hold out this share of each class to score the update.
            max_forgetting: The most points that the old classes' mean accuracy may fall.
            dry_run: Report the new and the known classes, and change nothing.
            precision: `"float32"`, `"mixed_bfloat16"` or `"mixed_float16"`.
            strategy: `"single"`, or `"mirrored"` for several devices.
            devices: How many devices to mirror on.
            callbacks: Keras callbacks.
            **options: The method's options, for this update and later ones.

        Returns:
            A `Report` of the classes and their scores.

        Raises:
            UpdateRejected: The update broke `max_forgetting`, and was undone.
        """
        how = UpdateOptions(
            pixel_range, validation_fraction, max_forgetting, dry_run, precision, strategy, devices
        )
        start = self._state
        if isinstance(start, EmptyState):
            start = EmptyState(start.spec, start.settings.for_first_update(options))
        changed = options_for_update(start.entry, start.options, options)
        train = self._read(data, how, class_names)
        extra = None if eval_data is None else self._read(eval_data, how, class_names, train)
        return self._update(start, train, extra, how, changed, callbacks)

    @leaving_no_kernels()
    def evaluate(
        self,
        data: Any = None,
        *,
        class_names: ClassNames = None,
        pixel_range: Range = None,
    ) -> Scores:
        """Scores the known classes.

        Args:
            data: As in `learn`; its test split serves if it has one. By default, the features that
                earlier updates held out.
            class_names: As in `learn`.
            pixel_range: As in `learn`.

        Returns:
            `Scores`, by class.
        """
        state = self._taught
        if data is None:
            return updates.score(state, state.held_out)
        loaded = self._read(data, UpdateOptions(pixel_range), class_names)
        given, names, ids = loaded.test or loaded.train, loaded.class_names, state.ids
        source = under_ids(given, names, ids)
        if not len(source):
            raise InputError("The data has none of the learner's classes. Check their names.")
        counts = zip(names, np.bincount(given.labels).tolist(), strict=False)
        if unscored := {name: count for name, count in counts if count and name not in ids}:
            logging.getLogger("kcl").warning(
                f"The learner does not know {first_few([*map(repr, unscored)])}, so the accuracy "
                f"leaves out their {sum(unscored.values())} images."
            )
        with through_tf_data():
            scores = updates.score(state, updates.features_of(state, source))
        return replace(scores, unscored=unscored)

    def predict(
        self, images: Any, *, top_k: int = 1, pixel_range: Range = None
    ) -> list[Prediction]:
        """Labels images.

        Args:
            images: A file, a folder, a Pillow image or a file's bytes; a list of those or of
                arrays; or a batch.
            top_k: How many of the best classes to list in `top`.
            pixel_range: As in `learn`.

        Returns:
            A `Prediction` for each image, in order.
        """
        if not isinstance(top_k, numbers.Integral) or top_k < 1:
            raise InputError(f"top_k must be a whole number, at least 1. Received {top_k!r}.")
        state = self._taught
        source, paths = unlabelled(images, state.format, UpdateOptions(pixel_range).pixel_range)
        with through_tf_data():
            return list(predictions(state, source, paths, top_k))

    def rename(self, name: str, new_name: str) -> None:
        """Gives the class `name` the name `new_name`, which no other class may have."""
        state, label, new_name = self._taught, self._id(name), normalize(new_name)
        others = [other for other, its_id in state.ids.items() if its_id != label]
        if new_name in others:
            raise InputError(f"There is a class {new_name!r} already. Choose another name.")
        refuse_look_alikes([*others, new_name])
        state.history.append(updates.event("rename", name=state.names[label], to=new_name))
        state.names[label] = new_name

    def forget(self, name: str) -> None:
        """Removes a class and its stored images. The next save drops the previous version too."""
        state, label = self._taught, self._id(name)
        if len(state.ids) == 1:
            raise InputError(f"{name!r} is the only class. Delete the learner instead.")
        state.history.append(updates.event("forget", name=state.names[label], id=label))
        state.forget(label)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Adds a version to a folder, atomically, and keeps the one before it.

        Args:
            path: A new folder, or that of a saved learner.
            overwrite: Replace a version that this learner did not start from.
        """
        store = Store(local_path(path, "A learner's folder"))
        self._revisions.add(self._taught.save(store, None if overwrite else self._revisions))

    @leaving_no_kernels()
    def export(self, path: PathLike, *, format: str = "saved_model") -> None:
        """Writes what prediction needs, for serving without kcl.

        Args:
            path: A new or empty folder.
            format: `"saved_model"`, or `"keras"` for `model.keras` and `class_names.json`.
        """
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
        ids, name = self._taught.ids, normalize(name)
        if name not in ids:
            raise InputError(f"There is no class {name!r}.{did_you_mean(name, ids)}")
        return ids[name]

    def _read(
        self, data: Any, how: UpdateOptions, names: ClassNames, like: Data | None = None
    ) -> Data:
        request = FormatRequest.exactly(like.train.format) if like else self._state.request
        known = {*self._state.ids, *(like.class_names if like else ())}
        return datasets.load(data, request, how.pixel_range, names, known)

    def _update(
        self,
        state: LearnerState | EmptyState,
        data: Data,
        extra: Data | None,
        how: UpdateOptions,
        options: MethodOptions,
        callbacks: Sequence,
    ) -> Report:
        with through_tf_data():
            taught = state.build(data.train) if isinstance(state, EmptyState) else state
            updated, report = updates.Update(taught, data, extra, options, how).apply(callbacks)
        if not how.dry_run:
            self._state = updated
        return report


def _method_to_load(path: PathLike, stored: str, given: str | type | None) -> Entry:
    if stored not in METHODS and given is None:
        raise InputError(
            f"{path} was made with the method {stored!r}. If you trust that code, "
            "name it with the method option."
        )
    if stored in METHODS and given not in (None, stored):
        raise InputError(f"{path} uses {stored}, and its method cannot change.")
    return find_method(given or stored)
