"""A classifier that gradient steps train. What it has learned cannot be taken out again."""

from typing import NoReturn

import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.errors import InputError
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.rows import Images, Rows
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.sums import Sums
from kcl.pipelines.sources import Source


class ByGradient(Fit):
    @property
    def features_are_final(self) -> bool:
        return self.model.encoder.frozen and not self.model.method.overrides("grow")

    @property
    def trains_features(self) -> bool:
        return not self.features_are_final

    @property
    def takes_steps(self) -> bool:
        return True

    @property
    def gives_rows_features(self) -> bool:
        return self.features_are_final

    def can_leave_out(self, rows: Rows) -> np.ndarray:
        return np.zeros(len(rows), bool)

    def outdates_calibration(self, validation: Images) -> bool:
        return True  # the steps have changed every logit

    def _update_sums(self, change: Change, images: Source | None) -> Novelty | None:
        sums = Sums(self.model, self.novelty)
        if change.before.has_all_features:
            sums.follow_rows(change)
        else:
            sums.follow_images(change, images)
        return sums.novelty

    def _solve(self) -> None:
        pass

    def require_exact(self, operation: str) -> NoReturn:
        raise InputError(
            f"{operation} would not be exact: {self.model.entry.name} learns by gradient steps. "
            "It needs a closed-form method, such as the default."
        )

    def merged(self, other: Fit, ids: np.ndarray, union: Catalogue) -> Fit:
        self.require_exact("merge")

    def relabelled(self, ids: np.ndarray, catalogue: Catalogue) -> Fit:
        self.require_exact("merge_classes")
