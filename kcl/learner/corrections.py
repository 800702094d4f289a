"""Changes that bring no image. Each returns a new state, and leaves the given one alone."""

from dataclasses import replace

import numpy as np

from kcl.errors import InputError
from kcl.learner.catalogue import Catalogue
from kcl.learner.draft import Draft, as_kept, require_closed_form
from kcl.learner.learner_state import LearnerState
from kcl.learner.renaming import with_new_name
from kcl.learner.selection import Selection
from kcl.options.learner import Thresholds
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.limits import check_limit
from kcl.pipelines.streams.digests import taken_by_digest


def _emptied(old: LearnerState, new: LearnerState) -> list[str]:
    return [name for name, label in old.ids.items() if new.names[label] is None]


def unlearned(selection: Selection) -> LearnerState:
    old = selection.state
    require_closed_form(old, "unlearn")
    draft = Draft(old.copy())
    draft.delete(selection.rows, selection.images)
    new, _ = draft.finish()
    return new.after("unlearn", images=len(selection.rows), emptied_classes=_emptied(old, new))


def relabelled(selection: Selection, name: str) -> LearnerState:
    """The name under which each image came stays, so that the same data cannot undo this."""
    old = selection.state
    require_closed_form(old, "relabel")
    label = old.ids_by_any_name.get(name, len(old.names))
    new_names = [name] if label == len(old.names) else []
    refuse_look_alikes([*old.ids, *new_names])
    check_limit("classes", len(old.labels) + len(new_names))
    rows = old.catalogue.rows
    digests = np.unique(rows.digests[selection.rows[rows.labels[selection.rows] != label]])
    if not len(digests):
        return old

    new = old.copy(new_names)
    draft = Draft(new)
    draft.take_out(old.catalogue.holding(digests), selection.images)
    moving = old.catalogue.only(old.catalogue.mask(old.catalogue.find(digests)))
    bare = moving.rows[~moving.has_features]
    if selection.images is not None and len(bare):
        embedded = new.catalogued(bare, taken_by_digest(selection.images, bare.digests))
        moving = moving.only(moving.has_features) + embedded
    draft.add(_in_class(moving, label, is_new=bool(new_names)))
    new, _ = draft.finish()
    return as_kept(new).after(
        "relabel", images=len(digests), to=new.names[label], emptied_classes=_emptied(old, new)
    )


def _in_class(moving: Catalogue, label: int, is_new: bool) -> Catalogue:
    """A new class needs something to learn from, even if all of its images were held out."""
    held_out = moving.rows.held_out
    if is_new and held_out.all():
        held_out = ~moving.has_features
    return moving.edited(np.arange(len(moving)), labels=label, held_out=held_out)


def without_class(old: LearnerState, label: int) -> LearnerState:
    if len(old.labels) == 1:
        raise InputError(f"{old.names[label]!r} is the only class. Delete the learner instead.")
    draft = Draft(old.copy())
    draft.forget(label)
    new, _ = draft.finish()
    return new.after("forget", name=old.names[label], id=label)


def renamed(old: LearnerState, label: int, name: str) -> LearnerState:
    names, former_names = with_new_name(old.names, old.former_names, label, name)
    new = replace(old, names=names, former_names=former_names)
    return new.after("rename", name=old.names[label], to=name)


def with_classes_merged(old: LearnerState, label: int, into: int) -> LearnerState:
    whole = require_closed_form(old, "merge_classes").predicting_classifier
    if label == into:
        raise InputError("A class cannot be merged into itself. Name two classes.")
    ids = np.arange(len(old.names), dtype=np.int32)
    ids[label] = into
    new = old.copy()
    predictor = require_closed_form(new, "merge_classes").predicting_classifier
    predictor.clear()
    predictor.absorb(whole, ids)
    new.novelty = old.novelty and old.novelty.relabelled(ids, len(ids))
    members = np.flatnonzero(old.catalogue.rows.labels == label)
    new.catalogue = old.catalogue.edited(members, labels=into)
    new.untraced = frozenset(ids[list(old.untraced)].tolist())
    former_names = old.former_names | {str(old.names[label]): label}
    new.former_names = {name: int(ids[former]) for name, former in former_names.items()}
    new.history = [  # by which the data of a format 1 update is known again
        entry | {"ids": np.unique(ids[entry["ids"]]).tolist()} if "fingerprint" in entry else entry
        for entry in old.history
    ]
    new, _ = Draft(new).finish()
    return new.after("merge_classes", name=old.names[label], to=old.names[into])


def with_thresholds(old: LearnerState, thresholds: Thresholds) -> LearnerState:
    if thresholds.precision != old.thresholds.precision and not (
        thresholds.precision is None or len(old.calibration.scores)
    ):
        raise InputError(
            "A precision needs calibrated scores, and this learner has no images to score itself "
            "on. Teach it two classes or more, with a validation_fraction or eval_data if its "
            "method takes gradient steps."
        )
    return replace(old, thresholds=thresholds).after("set_thresholds", **vars(thresholds))
