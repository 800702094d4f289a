"""Unlearning and merging, which are exact because a closed-form classifier keeps only sums.

Each function returns a new state, and leaves those that it is given alone.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from kcl.encoders.cache import erase_from_shared_caches
from kcl.errors import InputError, first_few
from kcl.learner.learner_state import LearnerState
from kcl.learner.repeats import SeenImages, among, digests_of
from kcl.learner.update_data import under_ids
from kcl.learner.updates import event
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.methods.variables import lasting_variables
from kcl.options.fields import differences, fields_of
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.limits import check_limit
from kcl.pipelines.probes import probe_images
from kcl.pipelines.sources import Data, Source

_FORMATIVE = (
    "These images came with the update that trained the backbone or its adapter, or gave the patch "
    "filters. Their mark on the features cannot be taken out. Teach a new learner without them."
)


def unlearned(state: LearnerState, data: Data) -> LearnerState:
    _closed_form(state, "unlearn")
    if strangers := [repr(name) for name in data.class_names if name not in state.ids]:
        raise InputError(
            f"The learner does not know {first_few(strangers)}. Give the images under their "
            "classes' present names. A class that was forgotten cannot be unlearned any more."
        )
    images = under_ids(data.train, data.class_names, state.ids)
    leaving, learned = _traced(state, images, data)
    rows = state.seen.rows_of(leaving)
    if state.seen.formative[rows].any():
        raise InputError(_FORMATIVE)

    new, removed = _copy(state), images.take(np.flatnonzero(learned))
    if len(removed):
        part = _emptied(state)
        part.prepare_prediction(removed)
        _closed_form(new, "unlearn").absorb(part, np.arange(len(state.names)), sign=-1.0)
        if new.novelty is not None:
            new.novelty = new.novelty.excluding(part.image_encoder.embed_batches(removed))
    new.seen, held = state.seen.take(~rows), state.held_out
    new.held_out = held.take(~leaving.holds(held.digests, held.labels, learned=False))
    sizes = _closed_form(new, "unlearn").predictor.class_sizes()
    emptied = [name for name, label in state.ids.items() if sizes[label] == 0]
    if len(emptied) == len(state.ids):
        raise InputError("That is all that the learner knows. Delete the learner instead.")
    for name in emptied:
        new.forget(state.ids[name])
    touched = {*images.labels.tolist()}
    new.history = [_without_fingerprint(entry, data, touched) for entry in state.history]
    new.history.append(event("unlearn", images=len(images), emptied_classes=emptied))
    erase_from_shared_caches(data.train + data.test if data.test else data.train)
    return _recalibrated(new, state.sharpness is not None)


def _traced(state: LearnerState, images: Source, data: Data) -> tuple[SeenImages, np.ndarray]:
    """The rows of `seen` that are to go, and which of the images were learned, not held out."""
    if _is_an_untraced_update(state, data):
        return SeenImages.none(), np.ones(len(images), bool)
    digests, labels = digests_of(images), images.labels
    learned, held = (state.seen.holds(digests, labels, kind) for kind in (True, False))
    known = learned.copy()
    known[~learned] = state.seen.holds(digests[~learned], labels[~learned], learned=False)
    if len(rows := np.flatnonzero(~known)):
        if state.untraced & {*labels[rows].tolist()}:
            raise InputError(
                "The learner has no record of the single images that it got in a run or from an "
                "earlier kcl. Of those, only the whole data of an update that held nothing out "
                "can be unlearned."
            )
        others = state.seen.labels_of(digests[rows])
        named = [
            images.name_of(row) + (f" (learned as {state.names[other]!r})" if other >= 0 else "")
            for row, other in zip(rows.tolist(), others, strict=True)
        ]
        raise InputError(
            f"These images were never learned, or not as often or under these labels: "
            f"{first_few(named)}.\nGive them as they were taught."
        )
    leaving = SeenImages.of(digests, labels, True).take(learned)
    leaving += SeenImages.of(digests, labels, False).take(held)
    if data.test is not None:
        test = under_ids(data.test, data.class_names, state.ids)
        leaving += SeenImages.of(digests_of(test), test.labels, False)
    return leaving, learned


def _is_an_untraced_update(state: LearnerState, data: Data) -> bool:
    """Format 1 knows its data as a whole. Its entries of the history have no scores."""
    ids = sorted(state.ids[name] for name in data.class_names)
    wanted = {
        "fingerprint": data.fingerprint,
        "images": len(data.train),
        "ids": ids,
        "scores": None,
    }
    found = [all(e.get(key) == value for key, value in wanted.items()) for e in state.history]
    if found[0] and _closed_form(state, "unlearn").adapts:
        raise InputError(_FORMATIVE)
    return any(found) and data.test is None


def _without_fingerprint(entry: dict[str, Any], data: Data, touched: set[int]) -> dict[str, Any]:
    """Data of which a part may be gone is no longer known as a whole."""
    in_part = "scores" in entry and touched & {*entry["ids"]}
    if in_part or entry.get("fingerprint") == data.fingerprint:
        return {key: value for key, value in entry.items() if key != "fingerprint"}
    return entry


def merged(state: LearnerState, other: LearnerState) -> LearnerState:
    theirs, _ = _closed_form(other, "merge"), _closed_form(state, "merge")
    _check_alike(state, other)
    refuse_look_alikes([*state.ids, *other.ids])
    _check_apart(state, other)
    names = [name for name in other.ids if name not in state.ids]
    check_limit("classes", len(state.ids) + len(names))
    new = state.grown(names, state.options)
    known, classes = new.ids, len(new.names)
    ids = np.array([known.get(name or "", -1) for name in other.names], np.int32)
    _closed_form(new, "merge").absorb(theirs, ids)
    new.novelty = None
    if state.novelty is not None and other.novelty is not None:
        ours = state.novelty.relabelled(np.arange(len(state.names)), classes)
        new.novelty = ours + other.novelty.relabelled(ids, classes)

    # Both may have been scored on one test split, and what one has learned scores nothing.
    seen = replace(other.seen, labels=ids[other.seen.labels])
    new.seen += seen.take(seen.learned | ~state.seen.holds(seen.digests, seen.labels, False))
    held = replace(other.held_out, labels=ids[other.held_out.labels])
    twice = among(held.digests, held.labels, (state.held_out.digests, state.held_out.labels))
    held = state.held_out + held.take(~twice | (held.digests == 0))
    new.held_out = held.take(~np.isin(held.digests, _learned(other, state))).latest()
    new.untraced |= {int(ids[label]) for label in other.untraced if other.names[label]}
    counts = [*other.image_counts.values()]
    new.history.append(
        event(
            "merge",
            new_classes=names,
            known_classes=[name for name in other.ids if name in state.ids],
            images=None if None in counts else sum(filter(None, counts)),
        )
    )
    return _recalibrated(new, state.sharpness is not None and other.sharpness is not None)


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


def _learned(*states: LearnerState) -> np.ndarray:
    return np.concatenate([state.seen.digests[state.seen.learned] for state in states])


def _check_apart(state: LearnerState, other: LearnerState) -> None:
    if shared := np.isin(_learned(other), _learned(state)).sum():
        raise InputError(
            f"The learners share {shared} of their images, which would count twice. Unlearn them "
            "in one of the two first."
        )
    common = [name for name in state.ids if name in other.ids]
    if unsure := [repr(n) for n in common if any(s.ids[n] in s.untraced for s in (state, other))]:
        raise InputError(
            f"Both learners know {first_few(unsure)}, and one has no record of the images that it "
            "got in a run or from an earlier kcl, so they may share some. If they do not, rename "
            "those classes in one of them, merge, and then merge the classes."
        )


def with_classes_merged(state: LearnerState, label: int, into: int) -> LearnerState:
    own, new = _closed_form(state, "merge_classes"), _copy(state)
    if label == into:
        raise InputError("A class cannot be merged into itself. Name two classes.")
    ids = np.arange(len(state.names), dtype=np.int32)
    ids[label] = into
    new.method = _emptied(state)
    new.method.absorb(own, ids)
    new.method.forget(label)
    new.names[label] = None
    new.novelty = state.novelty and state.novelty.relabelled(ids, len(ids))
    new.seen = replace(state.seen, labels=ids[state.seen.labels])
    new.held_out = replace(state.held_out, labels=ids[state.held_out.labels]).latest()
    new.untraced = frozenset(ids[[*state.untraced]].tolist())
    new.history = [
        entry | {"ids": np.unique(ids[entry["ids"]]).tolist()} if "ids" in entry else entry
        for entry in state.history
    ]
    new.history.append(event("merge_classes", name=state.names[label], to=state.names[into]))
    return _recalibrated(new, state.sharpness is not None)


def _closed_form(state: LearnerState, operation: str) -> ClosedForm:
    if not isinstance(state.method, ClosedForm):
        raise InputError(
            f"{operation} would not be exact: {state.entry.name} learns by gradient steps. It "
            "needs a closed-form method, such as ridge."
        )
    return state.method


def _copy(state: LearnerState) -> LearnerState:
    return state.grown([], state.options)


def _emptied(state: LearnerState) -> ClosedForm:
    """The method with its projections, and with the sums of no image."""
    method = _copy(state).method
    assert isinstance(method, ClosedForm)
    method.predictor.reset(np.ones(method.capacity, bool))
    return method


def _recalibrated(state: LearnerState, was_calibrated: bool) -> LearnerState:
    if state.novelty is not None:
        state.novelty = state.novelty.referred_to(state.held_out.values, ())
    state.sharpness = None
    if was_calibrated:
        state.calibrate(state.held_out)
    return state
