"""One update of a learner from labelled data: `learn`, or `sync`."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kcl.errors import InputError, first_few
from kcl.learner import format_1
from kcl.learner.catalogue.arrivals import Arrivals
from kcl.learner.catalogue.delivery import Delivery
from kcl.learner.catalogue.identity import ids_of
from kcl.learner.catalogue.origins import Origin
from kcl.learner.results import Report, example_name
from kcl.learner.scoring.comparison import Comparison
from kcl.learner.snapshot import Snapshot
from kcl.learner.teaching import Callbacks, Teaching, lacking_features, scores_in, with_features
from kcl.options.fields import differences
from kcl.options.learner import UpdateOptions
from kcl.options.methods import MethodOptions
from kcl.pipelines.sources import Data
from kcl.pipelines.streams.digests import rows_with


@dataclass(frozen=True)
class Update:
    snapshot: Snapshot
    given: Any  # what the user named the data with
    data: Data
    eval_data: Data | None
    options: MethodOptions
    update_options: UpdateOptions
    syncing: bool = False

    def apply(self, callbacks: Callbacks = ()) -> tuple[Snapshot, Report]:
        self._check()
        old = format_1.with_rows_of(self.snapshot, self.data)
        files = self.data.train.paths() + (self.data.test.paths() if self.data.test else [])
        origin = Origin.of(self.given, files) if old.keep_features else Origin("batch")
        whole = Delivery.of(self.data, origin, old.catalogue)
        unrecorded = format_1.known_as_a_whole(old, whole)
        delivery = whole.only(unrecorded < 0) if (unrecorded >= 0).any() else whole
        plan = functools.partial(self._plan, unrecorded=unrecorded[unrecorded >= 0])
        take_in = functools.partial(
            delivery.arrivals, shapes_features=old.next_update_shapes_features, syncing=self.syncing
        )
        arrivals = take_in(update=old.updates + 1)
        if not (old.history or arrivals.change_anything):
            names = [name for conflict in arrivals.conflicts for name in conflict]
            raise InputError(f"Every image comes under several labels: {first_few(names)}.")
        if not arrivals.change_anything and self.options == old.options:
            if self.update_options.dry_run:
                return self.snapshot, plan(arrivals)
            return self._refreshed(old, take_in(update=0)), plan(arrivals)

        leaving = old.catalogue.rows[arrivals.leaving]
        if (leaving.learned & ~np.isin(leaving.digests, ids_of(arrivals.images))).any():
            old.fit.require_exact("Taking images out")
        compare = functools.partial(Comparison.of, old.fit)
        teaching = Teaching(old, self.options, self.update_options, self.eval_data, plan, compare)
        new, report = teaching.apply(arrivals, callbacks)
        return self._recorded(new, report, arrivals), report

    def _check(self) -> None:
        if self.update_options.validation_fraction and self.data.test is not None:
            raise InputError("The data has a test split of its own. Remove validation_fraction.")
        if self.syncing and not self.snapshot.keep_features:
            raise InputError(
                "sync needs each image's path, and this learner was made with "
                "keep_features=False. Use learn and unlearn."
            )
        self.data.check_trainable()

    def _plan(self, arrivals: Arrivals, unrecorded: np.ndarray) -> Report:
        """`unrecorded` are the labels of known images that have no row."""
        before = arrivals.before
        rows = arrivals.rows
        brought = rows.labels[arrivals.changing]
        if not arrivals.change_anything:
            brought = np.append(rows.labels[rows.labels >= 0], unrecorded)
        known = np.intersect1d(brought, before.classes.labels)
        has_moved = arrivals.later_labels[arrivals.leaving] >= 0
        return Report(
            new_classes=tuple(arrivals.new_names),
            known_classes=tuple(map(before.classes.name_of, known)),
            old_classes=tuple(before.classes.ids),
            images=int(rows.learned.sum()) + len(unrecorded),
            already_learned=not arrivals.change_anything and self.options == self.snapshot.options,
            known_images=int((rows.learned & ~arrivals.changing).sum()) + len(unrecorded),
            relabelled=_former_labels(arrivals, arrivals.leaving[has_moved]),
            removed=tuple(
                before.path_of(row) or example_name(before.rows.digests[row])
                for row in arrivals.leaving[~has_moved]
            ),
            duplicates=tuple(map(tuple, arrivals.copies.values())),
            conflicts=tuple(arrivals.conflicts),
            skipped=self.data.skipped,
        )

    def _recorded(self, new: Snapshot, report: Report, arrivals: Arrivals) -> Snapshot:
        changed = differences(vars(self.snapshot.options), vars(self.options), vars(self.options))
        relearns = new.model.method.relearns_known_images
        return new.after(
            "sync" if self.syncing else "learn",
            new_classes=list(report.new_classes),
            known_classes=list(report.known_classes),
            ids=np.unique(arrivals.rows.labels[arrivals.changing]).tolist(),
            images=report.images - (0 if relearns else report.known_images),
            relabelled=len(report.relabelled),
            removed=len(report.removed),
            steps=report.steps,
            scores=scores_in(report),
            **({"options": changed} if changed else {}),
        )

    def _refreshed(self, old: Snapshot, arrivals: Arrivals) -> Snapshot:
        """Notes what known images bring: their features, their groups, or where they are now."""
        before = old.catalogue
        after = arrivals.after
        has_new_groups = bool(self.data.groups) and after.pages != before.pages
        if len(lacking_features(old.fit, arrivals, old.keep_features)) or has_new_groups:
            new = old.changed(with_features(old.fit, arrivals, old.keep_features), arrivals.images)
        elif after.pages != before.pages or not before.origins.items() <= after.origins.items():
            new = replace(old, fit=old.fit.having(after))
        else:
            return old
        new = replace(new, pixel_range=self.update_options.pixel_range or old.pixel_range)
        return new.after("refresh", images=len(arrivals.images))


def _former_labels(arrivals: Arrivals, moved: np.ndarray) -> dict[str, str]:
    """Names each moved row as the update does, or else by its file."""
    rows = arrivals.before.rows[moved]
    given = rows_with(ids_of(arrivals.images), rows.digests)
    later = arrivals.after.find(rows.digests)
    names = [
        arrivals.images.name_of(image)
        if image >= 0
        else arrivals.after.path_of(row) or example_name(digest)
        for image, row, digest in zip(given, later, rows.digests, strict=True)
    ]
    return dict(zip(names, map(arrivals.before.classes.name_of, rows.labels), strict=True))
