"""Joining two learners, which is exact because a closed-form classifier keeps only sums."""

from dataclasses import replace

import numpy as np

from kcl.errors import InputError, first_few
from kcl.learner.catalogue import Catalogue
from kcl.learner.draft import Draft, as_kept, require_closed_form
from kcl.learner.learner_state import LearnerState
from kcl.methods.variables import lasting_variables
from kcl.options.fields import differences, fields_of
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.limits import check_limit
from kcl.pipelines.probes import probe_images


def merged(old: LearnerState, other: LearnerState) -> LearnerState:
    require_closed_form(old, "merge")
    their_method = require_closed_form(other, "merge")
    _check_alike(old, other)
    known = _matching_ids(old, other)
    new_names = [name for name in other.ids if name not in known]
    refuse_look_alikes([*old.ids, *new_names])
    check_limit("classes", len(old.labels) + len(new_names))
    _check_traced(old, other)

    new = old.copy(new_names)
    if old.format.least_jpeg_side != other.format.least_jpeg_side:
        # Only the rows of reduced JPEGs are sure to be known by their files as well.
        new.method.image_encoder.format = replace(old.format, least_jpeg_side=None)
    now_known = known | new.ids
    ids = np.array([now_known.get(name or "", -1) for name in other.names], np.int32)
    method = require_closed_form(new, "merge")
    method.count_as_learned(new.labels)
    method.predicting_classifier.absorb(their_method.predicting_classifier, ids)
    if new.novelty is not None:
        new.novelty = other.novelty and new.novelty + other.novelty.relabelled(ids, len(new.names))
    if not old.classes_beyond_scoring().any():
        new.inherited_calibration = other.inherited_calibration
    new.untraced |= set(ids[list(other.untraced)].tolist())
    former = {name: int(ids[i]) for name, i in other.former_names.items() if name not in now_known}
    former |= old.former_names
    new.former_names = {
        name: label for name, label in former.items() if name not in other.ids or name in known
    }
    new.pixel_range = old.pixel_range or other.pixel_range

    theirs = other.catalogue.edited(
        np.arange(len(other.catalogue)),
        labels=ids[other.catalogue.rows.labels],
        updates=old.updates + 1,
    )
    new.catalogue = old.catalogue + theirs
    draft = Draft(new)
    draft.take_out(_second_copies(old.catalogue, theirs))
    new, _ = draft.finish()
    counts = [*other.image_counts.values()]
    return as_kept(new).after(
        "merge",
        new_classes=[name for name in new_names if name in new.names],
        known_classes=[name for name in other.ids if name in known],
        images=None if None in counts else sum(filter(None, counts)),
    )


def _matching_ids(old: LearnerState, other: LearnerState) -> dict[str, int]:
    """A former name matches too, unless renaming may be what keeps two classes apart."""
    untraced = other.all_names(other.untraced) | old.all_names(old.untraced)
    return {name: i for name, i in old.former_names.items() if name not in untraced} | old.ids


def _second_copies(ours: Catalogue, theirs: Catalogue) -> np.ndarray:
    """Among both's rows, one of the two of each shared image.

    Ours stays, unless theirs came with another label, or is learned where ours is held out.
    """
    found = ours.find(theirs.rows.digests)
    shared = np.flatnonzero(found >= 0)
    our = ours.rows[found[shared]]
    their = theirs.rows[shared]
    moved = (their.came_as != our.came_as) & (their.labels != our.labels)
    theirs_stays = np.where(our.held_out == their.held_out, moved, our.held_out)
    has_features = np.where(
        theirs_stays, ours.has_features[found[shared]], theirs.has_features[shared]
    )
    counted_twice = ~has_features & ~our.held_out & ~their.held_out
    if counted_twice.any():
        raise InputError(
            f"The learners share {counted_twice.sum()} images whose features one of them does "
            "not keep, so they would count twice. Unlearn them in one of the two first."
        )
    return np.where(theirs_stays, found[shared], len(ours) + shared)


def _check_traced(state: LearnerState, other: LearnerState) -> None:
    ours = state.ids
    unsure = [
        repr(name)
        for name, label in other.ids.items()
        if name in ours and (ours[name] in state.untraced or label in other.untraced)
    ]
    if unsure:
        raise InputError(
            f"Both learners know {first_few(unsure)}, and one has no record of the images that it "
            "got in a run or from an earlier kcl, so they may share some. If they do not, rename "
            "those classes in one of them, merge, and then merge the classes."
        )


def _check_alike(state: LearnerState, other: LearnerState) -> None:
    ours, theirs = ({"method": s.entry.name, **vars(s.options)} for s in (state, other))
    fixed = [name for name, field in fields_of(type(state.options)).items() if field.rules.fixed]
    if changed := differences(ours, theirs, ["method"]) or differences(ours, theirs, fixed):
        unlike = "; ".join(changed).replace(" was ", " is ").replace(", is now ", " here and ")
        raise InputError(f"The learners' methods differ: {unlike} there.")
    if not (state.format == other.format and _same_features(state, other)):
        raise InputError(
            "The learners' backbones or their preprocessing differ, so their features cannot be "
            "compared. Create both with one frozen backbone and the same options."
        )
    arrays = [lasting_variables(each.method) for each in (state, other)]
    projections = [name for name, variable in arrays[0].items() if "projection" in variable.name]
    if not all(np.array_equal(*(of[name].numpy() for of in arrays)) for name in projections):
        raise InputError("The learners' random projections differ. Create both with one seed.")


def _same_features(state: LearnerState, other: LearnerState) -> bool:
    """Preprocessing has no weights, so it is compared by what it does."""
    encoders, probes = [s.method.image_encoder for s in (state, other)], probe_images(state.format)
    weights = [encoder.backbone.get_weights() for encoder in encoders]
    if len(weights[0]) != len(weights[1]) or not all(map(np.array_equal, *weights)):
        return False
    ours, theirs = (encoder.embed_all(probes) for encoder in encoders)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-4 * abs(ours).max())
