"""The learner that a run leaves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.identity import rows_of
from kcl.learner.catalogue.labelling import sole_sightings
from kcl.learner.catalogue.origins import Origin
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.kinds import fit_of
from kcl.learner.fits.model import Model
from kcl.pipelines.paths import absolute
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.digests import with_digests


def fit_of_run(model: Model, tasks: Sequence[Source], first_gave_filters: bool) -> Fit:
    """Gives a trained model a row for each time that it has learned an image.

    The rows have features where those stayed fixed.
    """
    classes = Classes(tuple(model.names))
    catalogue = Catalogue(classes=classes, origins={0: Origin("earlier")})
    fit = fit_of(model, catalogue)
    first_shaped = first_gave_filters or fit.trains_features
    for number, source in enumerate(tasks):
        source = with_digests(source)
        shaped = not fit.features_are_final or (number == 0 and first_shaped)
        rows = replace(
            rows_of(source),
            labels=source.labels,
            records=_records(source, classes),
            updates=np.ones(len(source), np.int32),
            shaped_features=np.full(len(source), shaped),
        )
        if fit.features_are_final:
            catalogue += fit.catalogued(rows, source)
        else:  # a stream may show one image in many tasks, and no sum counts it
            catalogue += Catalogue.of(rows[~np.isin(rows.digests, catalogue.rows.digests)])
    return fit.having(catalogue)


def _records(source: Source, classes: Classes) -> np.ndarray:
    records = sole_sightings(source.labels, classes, source=0)
    for row, path in enumerate(source.paths()):
        if path:
            records[row] = (records[row][0]._replace(paths=(absolute(path),)),)
    return records
