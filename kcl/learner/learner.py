"""The Learner: a classifier that can be taught more classes later, in another process."""

import copy
import logging
import numbers
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np

from kcl.backend.tensorflow_internals import leaving_no_kernels
from kcl.encoders.files import CustomObjects, load_model
from kcl.encoders.spec import EncoderSpec, name_and_model
from kcl.errors import InputError, did_you_mean, first_few, through_tf_data
from kcl.exports import exporting
from kcl.learner import adoption, exact, review, saving, updates
from kcl.learner.learner_state import EmptyState, LearnerState
from kcl.learner.prediction import predictions, streamed, unlabelled, warn_of_skipped
from kcl.learner.reports import Prediction, Report, Scores
from kcl.learner.update_data import under_ids
from kcl.options.learner import LearnerSettings, SaveOptions, UpdateOptions, options_for_update
from kcl.options.methods import MethodOptions
from kcl.options.registry import METHODS, Entry, find_method
from kcl.pipelines.datasets import loading
from kcl.pipelines.datasets.names import ClassNames, normalize, refuse_look_alikes
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Data, Source
from kcl.store.versions import Store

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
        self._saved: saving.Saved | None = None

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
        update_options = UpdateOptions(
            pixel_range=pixel_range, validation_fraction=validation_fraction
        )
        data = adoption.in_order_of(names, learner._read(examples, update_options, names))
        judged = (
            data if eval_data is None else learner._read(eval_data, update_options, names, data)
        )
        learner._update(learner._state, data, None, update_options, learner._state.options, ())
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
        version: int | None = None,
        method: str | type | None = None,
        custom_objects: CustomObjects = None,
    ) -> Self:
        """Opens a saved learner, or the `model` folder of a run.

        Args:
            path: The folder.
            previous: Open the version before the current one.
            version: Open the version with this number. Saving it makes it current again.
            method: Your own method, if the learner uses one. A file never causes an import.
            custom_objects: As in `create`.

        Returns:
            The learner.
        """
        store = Store(local_path(path, "A learner's folder"))

        if previous and version is not None:
            raise InputError("Give either previous or version.")

        def read() -> Any:
            chosen = store.version(previous, version)
            stored = chosen.description()
            entry = _method_to_load(path, stored["method"], method)
            learner = cls(LearnerState.read(chosen, entry, custom_objects))
            learner._saved = saving.Saved(chosen.number, stored["revision"], len(stored["history"]))
            learner._revisions = {stored["revision"]}
            if previous or version is not None:
                learner._revisions.add(store.version().summary()["revision"])
            return learner

        return store.reading(read)

    @property
    def class_names(self) -> list[str]:
        """The known classes, in the order in which they were learned."""
        return list(self._state.ids)

    @property
    def history(self) -> list[dict[str, Any]]:
        """One entry for each update and each other change, oldest first."""
        return copy.deepcopy(self._state.history)

    @property
    def image_counts(self) -> dict[str, int | None]:
        """How many images it has learned of each class, or None where it has no record."""
        return self._taught.image_counts if self._state.ids else {}

    @property
    def version(self) -> int | None:
        """The number under which it was saved or loaded, or None if it has changed since."""
        unchanged = self._saved and self._saved.events == len(self._state.history)
        return self._saved.number if self._saved and unchanged else None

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
        max_class_drop: float | None = None,
        min_new_accuracy: float | None = None,
        skip_unreadable: bool = False,
        dry_run: bool = False,
        precision: str = "float32",
        strategy: str = "single",
        devices: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **options: Any,
    ) -> Report:
        """Learns new classes, more images of known ones, or both.

        Args:
            data: A folder of class folders, a CSV or `.npz` file, a pair `(images, labels)` or
                a `tf.data.Dataset` of such pairs. The images of a pair may be paths.
            eval_data: More images to score the update on, in any of those forms.
            class_names: The names that integer labels stand for.
            pixel_range: Black and white, for images that are not 8-bit.
            validation_fraction: Hold out this share of each class to score the update.
            max_forgetting: The most points that the old classes' mean accuracy may fall.
            max_class_drop: The most points that any one old class's accuracy may fall.
            min_new_accuracy: The least accuracy, in percent, that each new class must reach.
            skip_unreadable: Leave out files that cannot be read, and list them in the report.
            dry_run: Report the new and the known classes, and change nothing.
            precision: `"float32"`, `"mixed_bfloat16"` or `"mixed_float16"`.
            strategy: `"single"`, or `"mirrored"` for several devices.
            devices: How many devices to mirror on.
            callbacks: Keras callbacks.
            **options: The method's options, for this update and later ones.

        Returns:
            A `Report` of the classes and their scores.

        Raises:
            UpdateRejected: The update broke one of its limits, and was undone.
        """
        update_options = UpdateOptions(
            pixel_range=pixel_range,
            validation_fraction=validation_fraction,
            max_forgetting=max_forgetting,
            max_class_drop=max_class_drop,
            min_new_accuracy=min_new_accuracy,
            skip_unreadable=skip_unreadable,
            dry_run=dry_run,
            precision=precision,
            strategy=strategy,
            devices=devices,
        )
        start = self._state
        changed = options_for_update(start.entry, start.options, options)
        train = self._read(data, update_options, class_names)
        extra = (
            None if eval_data is None else self._read(eval_data, update_options, class_names, train)
        )
        train = replace(train, skipped=train.skipped | (extra.skipped if extra else {}))
        return self._update(start, train, extra, update_options, changed, callbacks)

    @leaving_no_kernels()
    def unlearn(
        self,
        data: Any,
        *,
        class_names: ClassNames = None,
        pixel_range: Range = None,
        skip_unreadable: bool = False,
    ) -> None:
        """Takes images out as if they had never come. The next save deletes all older versions.

        It needs a closed-form method, and refuses images that were never learned.

        Args:
            data: As in `learn`, with the labels under which the images were taught.
            class_names: As in `learn`.
            pixel_range: As in `learn`.
            skip_unreadable: Leave out files that cannot be read, with a warning for each.
        """
        state = self._taught
        update_options = UpdateOptions(pixel_range, skip_unreadable=skip_unreadable)
        loaded = self._read(data, update_options, class_names)
        warn_of_skipped(loaded.skipped)
        with through_tf_data():
            self._state = exact.unlearned(state, loaded)

    @leaving_no_kernels()
    def merge(self, other: "Learner") -> None:
        """Adds all that another learner knows, as if this one had been taught it too.

        Both need one closed-form method, one backbone and no image in common.

        Args:
            other: It stays as it is. Classes match by name.
        """
        if not isinstance(other, Learner):
            raise InputError(f"Expected a Learner, as from Learner.load. Received {other!r:.60}.")
        self._state = exact.merged(self._taught, other._taught)

    @leaving_no_kernels()
    def merge_classes(self, name: str, into: str) -> None:
        """Counts the images of the class `name` for `into`. It needs a closed-form method."""
        self._state = exact.with_classes_merged(self._taught, self._id(name), self._id(into))

    @leaving_no_kernels()
    def evaluate(
        self,
        data: Any = None,
        *,
        class_names: ClassNames = None,
        pixel_range: Range = None,
        skip_unreadable: bool = False,
    ) -> Scores:
        """Scores the known classes.

        Args:
            data: As in `learn`; its test split serves if it has one. By default, the features that
                earlier updates held out.
            class_names: As in `learn`.
            pixel_range: As in `learn`.
            skip_unreadable: As in `unlearn`.

        Returns:
            `Scores`, by class.
        """
        state = self._taught
        if data is None:
            return review.score(state, state.held_out)
        update_options = UpdateOptions(pixel_range, skip_unreadable=skip_unreadable)
        source, unscored = self._labelled(data, update_options, class_names)
        with through_tf_data():
            return replace(
                review.score(state, review.features_of(state, source)), unscored=unscored
            )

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
        state = self._taught
        top_k = _checked(top_k)
        source, paths = unlabelled(images, state.format, UpdateOptions(pixel_range).pixel_range)
        with through_tf_data():
            return list(predictions(state, source, paths, top_k))

    def predict_files(
        self,
        *paths: PathLike,
        top_k: int = 1,
        pixel_range: Range = None,
        skip_unreadable: bool = False,
    ) -> Iterator[Prediction]:
        """Labels files and folders of any size, and yields each `Prediction` as it is made.

        Args:
            *paths: Files and folders.
            top_k: As in `predict`.
            pixel_range: As in `learn`.
            skip_unreadable: As in `unlearn`. Without it, such a file raises when its turn comes.
        """
        update_options = UpdateOptions(pixel_range, skip_unreadable=skip_unreadable)
        return streamed(self._taught, paths, _checked(top_k), update_options)

    def embed(self, images: Any, *, pixel_range: Range = None) -> np.ndarray:
        """The backbone's features, a row for each of the images, which are as in `predict`."""
        state = self._taught
        source, _ = unlabelled(images, state.format, UpdateOptions(pixel_range).pixel_range)
        with through_tf_data():
            return state.method.image_encoder.embed_all(source)

    def rename(self, name: str, new_name: str) -> None:
        """Gives the class `name` the name `new_name`, which no other class may have."""
        state = self._taught
        label = self._id(name)
        new_name = normalize(new_name)
        others = [other for other, its_id in state.ids.items() if its_id != label]
        if new_name in others:
            raise InputError(f"There is a class {new_name!r} already. Choose another name.")
        refuse_look_alikes([*others, new_name])
        state.history.append(updates.event("rename", name=state.names[label], to=new_name))
        state.names[label] = new_name

    def forget(self, name: str) -> None:
        """Removes a class and its stored images. The next save drops the versions that hold it."""
        state = self._taught
        label = self._id(name)
        if len(state.ids) == 1:
            raise InputError(f"{name!r} is the only class. Delete the learner instead.")
        state.history.append(updates.event("forget", name=state.names[label], id=label))
        state.forget(label)

    def save(
        self, path: PathLike, *, overwrite: bool = False, keep_versions: int | None = None
    ) -> None:
        """Adds a version to a folder, atomically.

        Args:
            path: A new folder, or that of a saved learner.
            overwrite: Replace a version that this learner did not start from.
            keep_versions: How many the folder keeps from now on, this one included. At first, 2.
        """
        store = Store(local_path(path, "A learner's folder"))
        keep = SaveOptions(keep_versions)
        replaceable = None if overwrite else self._revisions
        self._saved = saving.save(self._taught, store, replaceable, keep.keep_versions)
        self._revisions.add(self._saved.revision)

    @leaving_no_kernels()
    def export(
        self,
        path: PathLike,
        *,
        format: str = "saved_model",
        quantize: bool = False,
        eval_data: Any = None,
        class_names: ClassNames = None,
        pixel_range: Range = None,
    ) -> dict[str, Any]:
        """Writes what prediction needs, for serving without kcl, and checks it against `predict`.

        Args:
            path: A new or empty folder.
            format: `"saved_model"`, `"keras"`, `"litert"` or `"onnx"`.
            quantize: Store LiteRT's weights in 8 bits. It needs `eval_data`.
            eval_data: Images on which to check and score the export, as in `evaluate`.
            class_names: As in `learn`.
            pixel_range: As in `learn`.

        Returns:
            What it records in `export.json`, such as `version` and `accuracy_loss`.
        """
        state = self._taught
        folder = local_path(path, "An export")
        source = None
        exporting.check_request(folder, format, quantize, eval_data is not None)
        if eval_data is not None:
            source, _ = self._labelled(eval_data, UpdateOptions(pixel_range), class_names)
        saved = self._saved if self.version else None
        origin = {
            "version": saved and saved.number,
            "revision": saved and saved.revision,
            "last_change": state.history[-1]["time"],
        }
        return exporting.export(
            state, folder, format=format, quantize=quantize, labelled=source, origin=origin
        )

    @property
    def _taught(self) -> LearnerState:
        if not isinstance(self._state, LearnerState):
            raise InputError("The learner knows no class yet. Call learn first.")
        return self._state

    def _id(self, name: str) -> int:
        ids = self._taught.ids
        name = normalize(name)
        if name not in ids:
            raise InputError(f"There is no class {name!r}.{did_you_mean(name, ids)}")
        return ids[name]

    def _read(
        self, data: Any, update_options: UpdateOptions, names: ClassNames, like: Data | None = None
    ) -> Data:
        request = FormatRequest.exactly(like.train.format) if like else self._state.request
        known = {*self._state.ids, *(like.class_names if like else ())}
        return loading.load(
            data, request, update_options.pixel_range, names, known, update_options.skip_unreadable
        )

    def _labelled(
        self, data: Any, update_options: UpdateOptions, class_names: ClassNames
    ) -> tuple[Source, dict[str, int]]:
        """The images to score on, and the sizes of the classes that the learner does not know."""
        loaded = self._read(data, update_options, class_names)
        warn_of_skipped(loaded.skipped)
        given = loaded.test or loaded.train
        names = loaded.class_names
        ids = self._state.ids
        source = under_ids(given, names, ids)
        if not len(source):
            raise InputError("The data has none of the learner's classes. Check their names.")
        counts = zip(names, np.bincount(given.labels).tolist(), strict=False)
        unscored = {name: count for name, count in counts if count and name not in ids}
        if unscored:
            logging.getLogger("kcl").warning(
                f"The learner does not know {first_few([*map(repr, unscored)])}, so the accuracy "
                f"leaves out their {sum(unscored.values())} images."
            )
        return source, unscored

    def _update(
        self,
        state: LearnerState | EmptyState,
        data: Data,
        extra: Data | None,
        update_options: UpdateOptions,
        options: MethodOptions,
        callbacks: Sequence,
    ) -> Report:
        with through_tf_data():
            taught = state.build(data.train) if isinstance(state, EmptyState) else state
            updated, report = updates.Update(taught, data, extra, options, update_options).apply(
                callbacks
            )
        if not update_options.dry_run:
            self._state = updated
        return report


def _checked(top_k: int) -> int:
    if not isinstance(top_k, numbers.Integral) or top_k < 1:
        raise InputError(f"top_k must be a whole number, at least 1. Received {top_k!r}.")
    return top_k


def _method_to_load(path: PathLike, stored: str, given: str | type | None) -> Entry:
    if stored not in METHODS and given is None:
        raise InputError(
            f"{path} was made with the method {stored!r}. If you trust that code, "
            "name it with the method option."
        )
    if stored in METHODS and given not in (None, stored):
        raise InputError(f"{path} uses {stored}, and its method cannot change.")
    return find_method(given or stored)
