"""Fitting a learner's photos again, with another method or another backbone."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kcl.encoders.files import CustomObjects
from kcl.encoders.spec import EncoderSpec, name_and_model
from kcl.errors import InputError, first_few
from kcl.learner.catalogue.arrivals import Arrivals
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.identity import DIGESTS, identified, rows_of, under_known_ids
from kcl.learner.catalogue.rows import Rows
from kcl.learner.fits.fit import Fit
from kcl.learner.reading import Reading
from kcl.learner.results import Report, example_name
from kcl.learner.scoring.assessment import Assessment
from kcl.learner.scoring.comparison import Comparison
from kcl.learner.scoring.scores import of_known_classes
from kcl.learner.snapshot import Snapshot, Untaught
from kcl.learner.teaching import Callbacks, Teaching, scores_in
from kcl.methods.building import wraps_backbone
from kcl.options import defaults
from kcl.options.fields import fields_of
from kcl.options.learner import DEFAULT_BACKBONE, LearnerSettings, UpdateOptions
from kcl.options.network import BUILT_IN_BACKBONES, NetworkOptions
from kcl.options.registry import find_method
from kcl.pipelines.datasets.folders import load_files
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.digests import rows_with, with_digests


@dataclass(frozen=True)
class Refit:
    old: Snapshot
    backbone: Any  # None keeps the learner's own
    method: str | type | None
    choices: dict[str, Any]  # of the network and the method
    update_options: UpdateOptions
    eval_data: Any = None
    custom_objects: CustomObjects = None

    def apply(self, callbacks: Callbacks = ()) -> tuple[Snapshot, Report]:
        old = self.old
        self._check()
        start, images, catalogue, skipped = self._start()
        catalogue = Change(old.catalogue, catalogue).settled().after
        arrivals = Arrivals(images, before=start.catalogue, after=catalogue)
        learned = int(catalogue.rows.learned.sum())
        plan = Report(
            new_classes=(),
            known_classes=tuple(catalogue.classes.ids),
            old_classes=tuple(old.classes.ids),
            images=learned,
            known_images=learned,
            removed=tuple(skipped),
            skipped=skipped,
        )
        teaching = Teaching(
            start=start,
            options=start.options,
            update_options=self.update_options,
            eval_data=None
            if self.eval_data is None
            else self._reading(start).labelled(self.eval_data),
            plan=lambda _: plan,
            compare=self._compare,
        )
        new, report = teaching.apply(arrivals, callbacks)
        new = replace(
            old,
            fit=new.fit,
            network=start.network,
            backbone_revision=start.backbone_revision,
            pixel_range=new.pixel_range,
        )
        return new.after(
            "refit",
            method=new.entry.name,
            backbone=new.network["backbone"],
            images=learned,
            removed=len(skipped),
            scores=scores_in(report),
        ), report

    def _check(self) -> None:
        if self.old.classes.unrecorded or not self.old.keep_features:
            raise InputError(
                "refit needs a row and a path for each image. This learner was made with "
                "keep_features=False, or by an earlier kcl. Teach a new one."
            )
        if self.update_options.validation_fraction:
            raise InputError("refit keeps the split that it has. Remove validation_fraction.")
        if "keep_features" in self.choices:
            raise InputError("keep_features is chosen when a learner is created. Remove it here.")
        of_network = sorted(self.choices.keys() & fields_of(NetworkOptions))
        if of_network and self.backbone is None:
            raise InputError(f"{of_network[0]} belongs to a backbone. Name the backbone too.")

    def _settings(self, network: NetworkOptions) -> LearnerSettings:
        """The same method keeps the options that were chosen for it."""
        old = self.old
        values = {"seed": old.model.seed} | self.choices
        if self.method not in (None, old.entry.name):
            return LearnerSettings.of(network, find_method(self.method), values)
        situations = defaults.situations_of_learner(_like(old))
        usual = defaults.defaults_of(old.entry.options, {"protocol": "update"}, situations)
        chosen = {name: value for name, value in vars(old.options).items() if value != usual[name]}
        return LearnerSettings.of(network, old.entry, chosen | values)

    def _start(self) -> tuple[Snapshot, Source, Catalogue, dict[str, str]]:
        """Returns an untaught snapshot, the images and rows to teach it, and what is missing."""
        old = self.old
        if self.backbone is not None:
            name, model = name_and_model(self.backbone)
            settings = self._settings(
                defaults.network_for_learner({"backbone": name} | self.choices)
            )
            untaught = Untaught(
                EncoderSpec.of(settings.network, model, self.custom_objects), settings
            )
            images, catalogue, skipped = self._from_files(untaught.request)
            start = untaught.build(
                images.take(np.flatnonzero(catalogue.rows.learned[: len(images)]))
            )
            shaped = catalogue.rows.learned & start.next_update_shapes_features
            return (
                start,
                images,
                catalogue.edited(np.arange(len(catalogue)), shaped_features=shaped),
                skipped,
            )

        if old.fit.trains_features:
            raise InputError(
                "This learner has trained its backbone on its photos, so a refit would score them "
                "as if they were new. Name the backbone to start from."
            )
        settings = self._settings(_like(old))
        wraps = any(wraps_backbone(each.method_class()) for each in (old.entry, settings.method))
        if wraps or getattr(settings.options, "adapter_rank", 0) > 0:
            raise InputError("An adapter or a prompt changes the backbone. Name the backbone too.")
        start = replace(
            old, fit=old.fit.untaught(settings.method, settings.options, settings.seed), history=[]
        )
        has_features = old.catalogue.has_all_features and start.fit.views == old.fit.views
        if has_features and not start.fit.takes_steps:
            no_images = Source.blank(0, old.model.format)
            return start, identified(no_images, old.catalogue.rows), old.catalogue, {}
        return start, *self._from_files(old.request)

    def _from_files(self, request: FormatRequest) -> tuple[Source, Catalogue, dict[str, str]]:
        """Reads each row's file. Returns the images, their rows, and why others are missing."""
        catalogue = self.old.catalogue
        at = np.sort(np.unique(catalogue.rows.digests, return_index=True)[1])
        rows = catalogue.rows[at]
        paths = [*map(catalogue.path_of, at)]
        files = [*dict.fromkeys(path for path in paths if path and Path(path).is_file())]
        if not files:
            raise _not_found(
                [path or example_name(d) for path, d in zip(paths, rows.digests, strict=True)]
            )
        pixel_range = self._reading(self.old).pixel_range
        request = replace(request, decodes_once=True)
        data = load_files([{"photos": files}], request, pixel_range, None, skip_unreadable=True)
        images = with_digests(data.train)
        read = under_known_ids(rows_of(images), rows)
        found = rows_with(read.digests, rows.digests)

        skipped = {}
        for row in np.flatnonzero((found < 0) & (rows.labels >= 0)):
            name = paths[row] or example_name(rows.digests[row])
            skipped[name] = data.skipped.get(name, f"{name} (No file holds this photo)")
        if skipped and not self.update_options.skip_unreadable:
            raise _not_found([*skipped])
        kept = found >= 0
        rows_read = replace(
            rows[kept], **{name: getattr(read, name)[found[kept]] for name in DIGESTS}
        )
        # A removed photo whose file has gone keeps its row, in case that file comes back.
        aside = rows[~kept & (rows.labels < 0)]
        bare = Catalogue.of(Rows.join([rows_read, aside])).with_classes(
            catalogue.classes, catalogue.origins
        )
        images = replace(images.take(found[kept]), ids=rows_read.digests, labels=rows_read.labels)
        return images, bare, skipped

    def _reading(self, snapshot: Snapshot) -> Reading:
        options = self.update_options
        reading = Reading.of(
            snapshot, options.pixel_range, None, options.skip_unreadable, **options.of_tables()
        )
        return replace(
            reading.for_update(),
            pixel_range=reading.pixel_range or self.old.predictor.reading().pixel_range,
            known_names=self.old.classes.ids_by_any_name,
        )

    def _compare(self, new: Fit, now: Assessment, _: Source) -> Comparison:
        old = self.old.fit
        validation = None
        if self.eval_data is not None:
            data = self._reading(self.old).labelled(self.eval_data)
            validation = old.images_of(
                identified(of_known_classes(data, old.classes), old.catalogue.rows)
            )
        return Comparison.of_refit(old, Assessment.of(old, validation), new, now)


def _like(snapshot: Snapshot) -> NetworkOptions:
    """Returns a network that gives a method the same defaults, and needs no file."""
    name = snapshot.network["backbone"]
    backbone = name if name in BUILT_IN_BACKBONES else DEFAULT_BACKBONE
    return NetworkOptions(backbone, freeze_backbone=snapshot.network["freeze_backbone"])


def _not_found(names: list[str]) -> InputError:
    return InputError(
        f"refit reads every photo again, and cannot find {len(names)}: {first_few(names)}.\n"
        "If they have moved, teach their folder first. skip_unreadable goes on without them."
    )
