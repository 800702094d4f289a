"""The logits of a closed-form classifier that has not learned some of its rows."""

import numpy as np
from keras import ops

from kcl.classifiers.classifier import Summed
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.learner.fits.left_out import LeftOut, Scored, in_parts
from kcl.learner.fits.sums import all_views
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.pipelines.sources import rows_by_value

_FOLDS = 5


def of_ridge(readout: RidgeReadout, left_out: LeftOut, views: int) -> Scored:
    def hidden(features: np.ndarray) -> np.ndarray:
        flat = ops.convert_to_tensor(features.reshape(-1, features.shape[-1]))
        return np.asarray(readout.hidden(flat)).reshape(len(features), -1, readout.width)

    ridge = readout.left_out()
    for at, groups in left_out.groups(hidden, "ridge", views):
        yield at, ridge.logits(groups)


def by_folds(method: ClosedForm, left_out: LeftOut) -> Scored:
    """Cross-validates. A class's groups take the folds in turn, in order of their digests."""
    catalogue = left_out.catalogue
    labels = catalogue.rows.labels
    sizes = catalogue.learned_sizes()
    digests = left_out.first_digests()
    folds = np.full(len(digests), -1)
    separable = np.flatnonzero(left_out.separable)
    for of_class in rows_by_value(left_out.labels[separable]).values():
        at = separable[of_class]
        folds[at] = np.unique(digests[at], return_inverse=True)[1] % _FOLDS

    classifier = method.make_classifier()
    assert isinstance(classifier, Summed)
    for fold in np.unique(folds[separable]):
        rows = left_out.rows_leaving(folds == fold)
        stays = np.bincount(labels[rows], minlength=len(sizes)) < sizes
        whole = method.predicting_classifier
        for ours, theirs in zip(classifier.weights, whole.weights, strict=True):
            ours.assign(theirs.value)
        classifier.add(
            all_views(catalogue.batches(catalogue.mask(rows) & stays[labels])), sign=-1.0
        )
        classifier.refresh()
        for part in in_parts(np.flatnonzero((folds == fold) & stays[left_out.labels])):
            logits = classifier.class_logits(ops.convert_to_tensor(left_out.images.features[part]))
            yield part, np.asarray(logits)[:, catalogue.classes.labels]
