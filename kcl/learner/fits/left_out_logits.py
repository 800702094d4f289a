"""The logits of a closed-form classifier that has not learned some of its rows."""

import numpy as np
from keras import ops

from kcl.classifiers.classifier import Summed
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.learner.fits.left_out import LeftOut, Scored, in_parts
from kcl.learner.fits.sums import all_views
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.pipelines.sources import rank_among_equals, rows_by_value

_FOLDS = 5


def without_rows(method: ClosedForm, left_out: LeftOut, groups: np.ndarray) -> Scored:
    if isinstance(method.predicting_classifier, RidgeReadout):
        return _by_formula(method.predicting_classifier, left_out, groups)
    return _by_folds(method, left_out, groups)


def _by_formula(readout: RidgeReadout, left_out: LeftOut, possible: np.ndarray) -> Scored:
    def hidden(features: np.ndarray) -> np.ndarray:
        flat = ops.convert_to_tensor(features.reshape(-1, features.shape[-1]))
        return np.asarray(readout.hidden(flat)).reshape(len(features), -1, readout.width)

    ridge = readout.left_out()
    for groups in left_out.of_one_size(possible, width=readout.width):
        logits = ridge.logits(
            queries=hidden(left_out.images.features[groups.images]),
            rows=hidden(left_out.features[groups.rows]),
            classes=np.searchsorted(left_out.classes.labels, groups.labels),
        )
        yield groups.images.ravel(), logits.reshape(groups.images.size, -1)


def _by_folds(method: ClosedForm, left_out: LeftOut, possible: np.ndarray) -> Scored:
    """Cross-validates. A class's groups take the folds in turn, in order of their digests."""
    folds = rank_among_equals(left_out.labels[possible]) % _FOLDS
    labels = left_out.rows.labels
    classifier = method.make_classifier()
    assert isinstance(classifier, Summed)
    for fold in rows_by_value(folds).values():
        groups = possible[fold]
        rows = np.unique(left_out.leaving[groups].indices)
        stays = np.bincount(labels[rows], minlength=len(left_out.sizes)) < left_out.sizes
        groups = groups[stays[left_out.labels[groups]]]
        rows = rows[stays[labels[rows]]]
        rows = rows[np.argsort(labels[rows], kind="stable")]

        whole = method.predicting_classifier
        for ours, theirs in zip(classifier.weights, whole.weights, strict=True):
            ours.assign(theirs.value)
        parts = ((left_out.features[part], labels[part]) for part in in_parts(rows))
        classifier.add(all_views(parts), sign=-1.0)
        classifier.refresh()
        for part in in_parts(left_out.members[groups].indices):
            logits = classifier.class_logits(ops.convert_to_tensor(left_out.images.features[part]))
            yield part, np.asarray(logits)[:, left_out.classes.labels]
