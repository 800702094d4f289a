"""Choosing the kind of a fit."""

from typing import Any

from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.fits.by_gradient import ByGradient
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.from_rows import FromRows
from kcl.learner.fits.from_sums import FromSums
from kcl.learner.fits.model import Model
from kcl.methods.shared.fixed_features import ClosedForm


def fit_of(model: Model, all_rows: Catalogue, **fields: Any) -> Fit:
    if not isinstance(model.method, ClosedForm):
        return ByGradient(model, all_rows, **fields)
    kind = FromRows if all_rows.has_all_features else FromSums
    return kind(model, all_rows, **fields)
