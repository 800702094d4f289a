"""The Learner: a classifier that can be taught more classes later, in another process."""

import contextlib
import copy
import functools
import logging
import numbers
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np

from kcl.backend.startup import refuse_a_forked_process
from kcl.backend.tensorflow_internals import leaving_no_kernels
from kcl.encoders.cache import erase_from_shared_caches
from kcl.encoders.files import CustomObjects, load_model
from kcl.encoders.spec import EncoderSpec, name_and_model
from kcl.errors import InputError, through_tf_data
from kcl.exports import exporting
from kcl.learner import adoption, corrections, erasing, merging, unlabelled
from kcl.learner.catalogue.identity import ids_of
from kcl.learner.catalogue.origins import files_of
from kcl.learner.examples import all_examples, nearest
from kcl.learner.reading import Reading
from kcl.learner.refitting import Refit
from kcl.learner.results import Erased, Example, Report, Scores, Suggestion
from kcl.learner.scoring import scores
from kcl.learner.selection import Selection
from kcl.learner.snapshot import Snapshot, Untaught
from kcl.learner.storage import saving
from kcl.learner.storage.files import read_snapshot
from kcl.learner.updates import Update
from kcl.options.learner import (
    DEFAULT_BACKBONE,
    LearnerSettings,
    SaveOptions,
    UpdateOptions,
    options_for_update,
)
from kcl.options.registry import METHODS, Entry, find_method
from kcl.pipelines.datasets.names import ClassNames, normalize
from kcl.pipelines.images.pixels import PixelRange
from kcl.pipelines.paths import local_path
from kcl.prediction.predictor import Prediction
from kcl.store.versions import Store

PathLike = str | os.PathLike[str]
Range = tuple[float, float] | None
_AS_IT_IS: Any = ...


class Learner:
    """An image classifier that can be taught more classes later, without the old images.

    Get one from `create`, `adopt` or `load`. Bad input to any of its methods raises
    `kcl.InputError` and leaves the learner as it was. Any number of threads may use it. A
    prediction sees it as it was before a change or after it, and changes take turns.

    Example:

    ```python
    learner = kcl.Learner.create()
    learner.learn("photos/march")
    learner.learn("photos/april")
    print(learner.predict("photo.jpg")[0].label)
    ```
    """

    def __init__(self, start: Snapshot | Untaught) -> None:
        self._snapshot = start
        self._revisions: set[str] = set()  # the stored versions that this learner may replace
        self._saved: saving.Saved | None = None
        self._turn_to_change = threading.RLock()
        self._is_changing = False
        self._turn_to_save = threading.Lock()

    @classmethod
    def create(
        cls,
        backbone: PathLike | keras.Model = DEFAULT_BACKBONE,
        method: str | type | None = None,
        *,
        custom_objects: CustomObjects = None,
        **options: Any,
    ) -> Self:
        """Makes a learner that knows no class yet.

        Args:
            backbone: A keras-hub preset, a `.keras` file, a model, `"patches"`, `"resnet18"` or
                `"mlp"`. The default needs the `pretrained` extra.
            method: A name or a class. By default `discriminant` on a frozen backbone, and else
                `ccl_fp_plus`.
            custom_objects: Your own layers by name, as Keras takes them.
            **options: The flags of `kcl update` for the network and the method, `seed` and
                `keep_features`.

        Returns:
            The learner.
        """
        refuse_a_forked_process()
        name, model = name_and_model(backbone)
        settings = LearnerSettings.from_values({"backbone": name, "method": method, **options})
        spec = EncoderSpec.of(settings.network, model, custom_objects)
        fine_tuning = spec.network is not None and not settings.network.freeze_backbone
        if fine_tuning and "learning_rate" not in options and spec.looks_untrained:
            logging.getLogger("kcl").warning(
                f"The backbone looks untrained, and the default learning_rate of "
                f"{settings.options.learning_rate:g} is for fine-tuning. Try learning_rate=0.001."
            )
        return cls(Untaught(spec, settings))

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
        assert isinstance(learner._snapshot, Untaught)
        update_options = UpdateOptions(pixel_range, validation_fraction=validation_fraction)
        with learner._changing():
            learner._snapshot = adoption.adopted(
                learner._snapshot, model, names, examples, eval_data, update_options
            )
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
        refuse_a_forked_process()
        store = Store(local_path(path, "A learner's folder"))
        if previous and version is not None:
            raise InputError("Give either previous or version.")

        def read() -> Any:
            chosen = store.version(previous, version)
            stored = chosen.description
            entry = _method_to_load(path, stored.method, method)
            snapshot = read_snapshot(chosen, entry, custom_objects)
            learner = cls(snapshot)
            learner._saved = saving.Saved.of(snapshot, chosen)
            learner._revisions = {stored.revision}
            if previous or version is not None:
                learner._revisions.add(store.version().revision)
            return learner

        return store.reading(read)

    @property
    def class_names(self) -> list[str]:
        """The known classes, in the order in which they were learned."""
        return list(self._snapshot.classes.ids)

    @property
    def history(self) -> list[dict[str, Any]]:
        """One entry for each update and each other change, oldest first."""
        return copy.deepcopy(self._snapshot.history)

    @property
    def image_counts(self) -> dict[str, int | None]:
        """How many images it has learned of each class, or None where it has no record."""
        return self._taught.fit.image_counts if self._snapshot.classes.ids else {}

    @property
    def version(self) -> int | None:
        """The number under which it was saved or loaded, or None if it has changed since."""
        saved = self._saved_as(self._snapshot)
        return saved.number if saved else None

    @property
    def stored_images(self) -> int:
        """How many training images its replay memory holds."""
        return len(self._taught.model.memory or ()) if self._snapshot.history else 0

    @property
    def pixel_range(self) -> PixelRange:
        """The range that it was last taught with. It applies wherever a call gives none."""
        return self._snapshot.pixel_range

    @property
    def agreement(self) -> float | None:
        """For an adopted model: on what percentage of images it gave the original's label."""
        return self.history[0].get("agreement") if self.history else None

    def examples(self, *, set_aside: bool = False) -> list[Example]:
        """Lists the images that it has learned or holds out, by update and then by class.

        Args:
            set_aside: List the others, which are removed or in conflict.
        """
        return all_examples(self._snapshot.catalogue, set_aside)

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
        path_column: str | None = None,
        label_column: str | None = None,
        images_dir: PathLike | None = None,
        group_column: str | None = None,
        dry_run: bool = False,
        precision: str = "float32",
        strategy: str = "single",
        devices: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **options: Any,
    ) -> Report:
        """Learns new classes, more images of known ones, or both.

        Args:
            data: A folder of class folders, a table, an `.npz` file, a pair `(images, labels)`, a
                `tf.data.Dataset` of such pairs, or a training and a test set of the last two kinds.
            eval_data: More images to score the update on, in any of those forms.
            class_names: The names that integer labels stand for.
            pixel_range: Black and white, for images that are not 8-bit. The learner remembers it.
            validation_fraction: Hold out this share of each class to score the update.
            max_forgetting: The most points that the old classes' mean accuracy may fall.
            max_class_drop: The most points that any one old class's accuracy may fall.
            min_new_accuracy: The least accuracy, in percent, that each new class must reach.
            skip_unreadable: Leave out files that cannot be read, and list them in the report.
            path_column: A table's column of paths, if its name is unusual.
            label_column: Its column of labels, likewise.
            images_dir: The folder at which its paths start.
            group_column: Its column that names what photos come from, such as a video. The photos
                of a group are left out and held out together.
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
            path_column=path_column,
            label_column=label_column,
            images_dir=None if images_dir is None else str(images_dir),
            group_column=group_column,
            dry_run=dry_run,
            precision=precision,
            strategy=strategy,
            devices=devices,
        )
        return self._update(data, eval_data, class_names, update_options, options, callbacks)

    def sync(
        self,
        folder: PathLike,
        *,
        eval_data: Any = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **options: Any,
    ) -> Report:
        """Learns a folder, and removes the images whose files have gone from it.

        It refuses a folder that has lost more than half of the images that it had.

        Args:
            folder: A folder of class folders.
            eval_data: As in `learn`.
            callbacks: As in `learn`.
            **options: The other keywords of `learn`, such as its limits and `dry_run`.

        Returns:
            A `Report`, whose `removed` lists those images.
        """
        path = local_path(folder, "The folder")
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Give sync a folder of class folders.")
        update_options, changes = _split_options(options)
        class_names = changes.pop("class_names", None)
        return self._update(
            path, eval_data, class_names, update_options, changes, callbacks, syncing=True
        )

    def relabel(self, images: Any, label: str, *, pixel_range: Range = None) -> None:
        """Moves images to a class, which may be new. It needs a closed-form method.

        They stay there even if the data that taught them comes again.

        Args:
            images: Examples or their ids, or the images in any form that `predict` takes.
            label: The class.
            pixel_range: As in `learn`.
        """
        with self._changing():
            selection = Selection.of(self._taught, images, Reading.of(self._snapshot, pixel_range))
            self._snapshot = corrections.decided_on(selection, normalize(label))

    def remove(self, images: Any, *, pixel_range: Range = None) -> None:
        """Stops learning from images, and keeps them out until `relabel` takes them back.

        Older versions keep them. It needs a closed-form method.

        Args:
            images: As in `relabel`.
            pixel_range: As in `learn`.
        """
        with self._changing():
            selection = Selection.of(self._taught, images, Reading.of(self._snapshot, pixel_range))
            self._snapshot = corrections.decided_on(selection, None)

    def refit(
        self,
        *,
        method: str | type | None = None,
        backbone: PathLike | keras.Model | None = None,
        eval_data: Any = None,
        custom_objects: CustomObjects = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **options: Any,
    ) -> Report:
        """Learns its photos again, and keeps their labels, its corrections and its history.

        Args:
            method: Another method. A closed-form one needs only the stored features.
            backbone: Another backbone, as in `create`. Each photo's file is then read again.
            eval_data: As in `learn`.
            custom_objects: As in `create`.
            callbacks: As in `learn`.
            **options: Those of `create`, and the keywords of `learn`, such as its limits,
                `dry_run` and `skip_unreadable`.

        Returns:
            A `Report`, in which every class is an old one.
        """
        update_options, choices = _split_options(options)
        with self._changing():
            refit = Refit(
                self._taught, backbone, method, choices, update_options, eval_data, custom_objects
            )
            refitted, report = refit.apply(callbacks)
            if not update_options.dry_run:
                self._snapshot = refitted
            return report

    def unlearn(
        self,
        data: Any = None,
        *,
        update: int | None = None,
        class_names: ClassNames = None,
        pixel_range: Range = None,
        skip_unreadable: bool = False,
        path_column: str | None = None,
        label_column: str | None = None,
        images_dir: PathLike | None = None,
        dry_run: bool = False,
    ) -> Erased:
        """Erases images as if they had never come. It needs a closed-form method.

        The next save deletes the versions that hold them.

        Args:
            data: Examples or their ids, or the images in any form that `learn` or `predict` takes.
            update: In place of those, all that the update with this number brought. The labels
                that it changed are changed back.
            class_names: As in `learn`.
            pixel_range: As in `learn`.
            skip_unreadable: Leave out files that cannot be read, with a warning for each.
            path_column: As in `learn`.
            label_column: As in `learn`.
            images_dir: As in `learn`.
            dry_run: Say what it would reach, and change nothing.

        Returns:
            What is `Erased`.
        """
        if (data is None) == (update is None):
            raise InputError("Give unlearn either images or update=NUMBER.")
        with self._changing():
            snapshot = self._taught
            if update is not None:
                new = erasing.without_update_number(snapshot, update, self._older)
                return self._erase(new, dry_run)
            reading = Reading.of(
                snapshot,
                pixel_range,
                class_names,
                skip_unreadable,
                path_column=path_column,
                label_column=label_column,
                images_dir=images_dir,
            )
            selection = Selection.of(snapshot, data, reading)
            return self._erase(erasing.unlearned(selection, self._older), dry_run)

    def merge(self, other: "Learner") -> None:
        """Adds all that another learner knows, as if this one had been taught it too.

        Both need one closed-form method and one backbone.

        Args:
            other: It stays as it is. Classes match by name.
        """
        if not isinstance(other, Learner):
            raise InputError(f"Expected a Learner, as from Learner.load. Received {other!r:.60}.")
        with self._changing():
            self._snapshot = merging.merged(self._taught, other._taught)

    def merge_classes(self, name: str, into: str) -> None:
        """Counts the images of the class `name` for `into`. It needs a closed-form method."""
        with self._changing():
            ids = self._id(name), self._id(into)
            self._snapshot = corrections.with_classes_merged(self._taught, *ids)

    def rename(self, name: str, new_name: str) -> None:
        """Gives a class a name that no other has. Images under its former name still join it."""
        with self._changing():
            self._snapshot = corrections.renamed(self._taught, self._id(name), normalize(new_name))

    def forget(self, name: str, *, dry_run: bool = False) -> Erased:
        """Erases a class with its images. The next save deletes the versions that hold it."""
        with self._changing():
            return self._erase(erasing.without_class(self._taught, name, self._older), dry_run)

    def set_thresholds(
        self, *, false_alarms: float = _AS_IT_IS, precision: float | None = _AS_IT_IS
    ) -> None:
        """Sets when a prediction is `unknown` and when `confident`, also after later changes.

        Args:
            false_alarms: The share of known classes' images that may be called unknown. At first
                it is 0.05.
            precision: How often a confident label must be right. At first it is None.
        """
        given: dict[str, Any] = {"false_alarms": false_alarms, "precision": precision}
        changes = {name: value for name, value in given.items() if value is not _AS_IT_IS}
        with self._changing():
            snapshot = self._taught
            self._snapshot = corrections.with_thresholds(
                snapshot, replace(snapshot.thresholds, **changes)
            )

    @leaving_no_kernels()
    def evaluate(
        self,
        data: Any = None,
        *,
        class_names: ClassNames = None,
        pixel_range: Range = None,
        skip_unreadable: bool = False,
        path_column: str | None = None,
        label_column: str | None = None,
        images_dir: PathLike | None = None,
    ) -> Scores:
        """Scores the known classes. An image that was learned is scored as if it were not.

        Args:
            data: As in `learn`; its test split serves if it has one. By default, the learner's
                own examples.
            class_names: As in `learn`.
            pixel_range: As in `learn`.
            skip_unreadable: As in `unlearn`.
            path_column: As in `learn`.
            label_column: As in `learn`.
            images_dir: As in `learn`.

        Returns:
            `Scores`, by class.
        """
        snapshot = self._taught
        if data is None:
            return scores.on_examples(snapshot.fit)
        reading = Reading.of(
            snapshot,
            pixel_range,
            class_names,
            skip_unreadable,
            path_column=path_column,
            label_column=label_column,
            images_dir=images_dir,
        )
        with through_tf_data():
            return scores.on_data(snapshot.fit, reading.labelled_with_warnings(data))

    def predict(
        self, images: Any, *, top_k: int = 1, pixel_range: Range = None
    ) -> list[Prediction]:
        """Labels images.

        Args:
            images: A file, a folder, a Pillow image or a file's bytes; a list of those or of
                arrays; a batch; or a `tf.data.Dataset`.
            top_k: How many of the best classes to list in `top`.
            pixel_range: As in `learn`.

        Returns:
            A `Prediction` for each image, in order.
        """
        predictor = self._taught.predictor
        top_k = _counted("top_k", top_k)
        return list(predictor.predict(predictor.reading(pixel_range).source(images), top_k))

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
        return self._taught.predictor.predict_files(
            paths,
            _counted("top_k", top_k),
            pixel_range=pixel_range,
            skip_unreadable=skip_unreadable,
        )

    def embed(self, images: Any, *, pixel_range: Range = None) -> np.ndarray:
        """Returns the backbone's features, a row for each image. Images are as in `predict`."""
        return unlabelled.features_of(start_of(self), images, pixel_range)[1]

    def suggest(
        self,
        photos: Any,
        count: int = 20,
        *,
        pixel_range: Range = None,
        skip_unreadable: bool = False,
    ) -> list[Suggestion]:
        """Sorts unlabelled photos into groups, to show which are worth labelling.

        Like `embed`, it works before any class is known.

        Args:
            photos: A file, a folder, or a list of those.
            count: The most groups to make.
            pixel_range: As in `learn`.
            skip_unreadable: As in `unlearn`.

        Returns:
            Groups that hold each photo once. Those least like a known class come first or, if no
            class is known, the largest.
        """
        count = _counted("count", count)
        return unlabelled.suggestions(start_of(self), photos, count, pixel_range, skip_unreadable)

    def nearest(self, images: Any, k: int = 5, *, pixel_range: Range = None) -> list[list[Example]]:
        """Returns the `k` examples most like each image. Images are as in `predict`."""
        snapshot = self._taught
        source = snapshot.predictor.reading(pixel_range).source(images)
        with through_tf_data():
            return nearest(snapshot.fit, source, _counted("k", k))

    def save(
        self, path: PathLike, *, overwrite: bool = False, keep_versions: int | None = None
    ) -> None:
        """Adds a version to a folder, atomically.

        Args:
            path: A new folder, or that of a saved learner.
            overwrite: Replace a version that this learner did not start from.
            keep_versions: How many the folder keeps from now on, this one included. At first, 10.
        """
        store = Store(local_path(path, "A learner's folder"))
        keep = SaveOptions(keep_versions)
        with self._turn_to_save:
            self._saved = saving.save(
                self._taught,
                store,
                last=self._saved,
                replaceable=None if overwrite else self._revisions,
                keep_versions=keep.keep_versions,
            )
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
        snapshot = self._taught
        folder = local_path(path, "An export")
        source = unseen = None
        exporting.check_request(folder, format, quantize, eval_data is not None)
        if eval_data is not None:
            data = Reading.of(snapshot, pixel_range, class_names).labelled(eval_data)
            source, _ = scores.scorable_part(snapshot.fit, data)
            unseen = ~np.isin(
                ids_of(source), snapshot.catalogue.rows.digests[snapshot.catalogue.rows.learned]
            )
        saved = self._saved_as(snapshot)
        origin = {
            "version": saved and saved.number,
            "revision": saved and saved.revision,
            "last_change": snapshot.history[-1]["time"],
        }
        return exporting.export(
            snapshot.predictor,
            folder,
            format=format,
            quantize=quantize,
            labelled=source,
            unseen=unseen,
            origin=origin,
        )

    @property
    def _taught(self) -> Snapshot:
        refuse_a_forked_process()
        snapshot = self._snapshot
        if not isinstance(snapshot, Snapshot):
            raise InputError("The learner knows no class yet. Call learn first.")
        return snapshot

    def _id(self, name: str) -> int:
        return self._taught.classes.id_of(name)

    def _saved_as(self, snapshot: Snapshot | Untaught) -> saving.Saved | None:
        saved = self._saved
        return saved if saved and saved.events == len(snapshot.history) else None

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        refuse_a_forked_process()
        with self._turn_to_change:
            if self._is_changing:
                raise InputError("A learner cannot be changed from within its own update.")
            self._is_changing = True
            try:
                with leaving_no_kernels(), through_tf_data():
                    yield
            finally:
                self._is_changing = False

    @property
    def _older(self) -> erasing.Older:
        return functools.partial(saving.older_catalogues, self._saved)

    def _erase(self, new: Snapshot, dry_run: bool) -> Erased:
        erasure = new.erasures[-1]
        lost = erasure.lost_from(new.catalogue)
        old = self._taught.catalogue
        records = old.rows.records[old.holding(lost.digests)]
        files = files_of(
            (each for record in records for each in record if each.stands), old.origins
        )
        erased = Erased(
            images=len(lost),
            versions=tuple(saving.doomed_versions(new, self._saved)),
            files=tuple(filter(os.path.isfile, dict.fromkeys(files))),
        )
        if not dry_run:
            erase_from_shared_caches(erasure.digests_in_caches())
            self._snapshot = new
        return erased

    def _update(
        self,
        data: Any,
        eval_data: Any,
        class_names: ClassNames,
        update_options: UpdateOptions,
        changes: dict[str, Any],
        callbacks: Sequence[keras.callbacks.Callback],
        syncing: bool = False,
    ) -> Report:
        with self._changing():
            start = self._snapshot
            options = options_for_update(start.entry, start.options, changes)
            reading = Reading.of(
                start,
                update_options.pixel_range,
                class_names,
                update_options.skip_unreadable,
                **update_options.of_tables(),
            ).for_update()
            train = reading.labelled(data)
            extra = None if eval_data is None else reading.like(train).labelled(eval_data)
            train = replace(train, skipped=train.skipped | (extra.skipped if extra else {}))
            snapshot = start.build(train.train) if isinstance(start, Untaught) else start
            update = Update(snapshot, data, train, extra, options, update_options, syncing)
            updated, report = update.apply(callbacks or ())
            if not update_options.dry_run:
                self._snapshot = updated
            return report


def snapshot_of(learner: Learner) -> Snapshot:
    """Returns what a learner knows now, for kcl's own use."""
    return learner._taught


def start_of(learner: Learner) -> Snapshot | Untaught:
    """Returns the same, or what stands in for it before the first update."""
    refuse_a_forked_process()
    return learner._snapshot


def decide(learner: Learner, labels: Mapping[int, str | None]) -> None:
    """Relabels and removes examples by their ids, and fits again only once."""
    with learner._changing():
        learner._snapshot = corrections.with_decisions(learner._taught, labels)


def trial_copy(learner: Learner) -> Learner:
    """Returns a learner whose changes leave this one alone, and that can be saved in its place."""
    trial = Learner(learner._snapshot)
    trial._saved = learner._saved
    trial._revisions = set(learner._revisions)
    return trial


def _split_options(given: dict[str, Any]) -> tuple[UpdateOptions, dict[str, Any]]:
    """Separates the options of one call from those of the method."""
    update_options = UpdateOptions.pick(given)
    return update_options, {n: value for n, value in given.items() if n not in vars(update_options)}


def _counted(name: str, count: int) -> int:
    if not isinstance(count, numbers.Integral) or count < 1:
        raise InputError(f"{name} must be a whole number, at least 1. Received {count!r}.")
    return count


def _method_to_load(path: PathLike, stored: str, given: str | type | None) -> Entry:
    if stored not in METHODS and given is None:
        raise InputError(
            f"{path} was made with the method {stored!r}. If you trust that code, "
            "name it with the method option."
        )
    if stored in METHODS and given not in (None, stored):
        raise InputError(f"{path} uses {stored}, and its method cannot change but by refit.")
    return find_method(given or stored)
