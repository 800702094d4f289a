"""Saving a learner as a version, and which earlier versions may stay beside it."""

import functools
import uuid
from typing import Any, NamedTuple

from kcl.encoders.files import save_model
from kcl.errors import InputError
from kcl.learner.learner_state import LearnerState
from kcl.store.versions import Store

_KEPT_AT_FIRST = 2


class Saved(NamedTuple):
    """A stored version. Its revision is unique, where a number comes again after a roll-back."""

    number: int
    revision: str
    events: int  # the length of its history, to which every change adds


def save(
    state: LearnerState, store: Store, replaceable: set[str] | None, keep_versions: int | None
) -> Saved:
    """Add a version on top of one of these revisions, or of any."""
    with store.locked():
        earlier = {version: version.summary() for version in reversed(store.versions())}
        current = next(iter(earlier.values()), None)
        if current and replaceable is not None and current["revision"] not in replaceable:
            raise InputError(
                f"{store.path} holds a version that this learner did not start from. Load "
                "that one and learn again, save elsewhere, or pass overwrite=True."
            )
        asked = [keep_versions, *(stored.get("keep_versions") for stored in earlier.values())]
        keep = next(filter(None, asked), _KEPT_AT_FIRST)
        revision = uuid.uuid4().hex
        related = replaceable is not None
        kept = [v for v, stored in earlier.items() if not _holds_erased(stored, state, related)]
        description = state.description() | {"revision": revision, "keep_versions": keep}
        number = store.add(
            description,
            write_backbone=functools.partial(save_model, state.method.backbone),
            arrays=state.arrays(),
            kept=kept[: keep - 1],
        )
    return Saved(number, revision, len(state.history))


def _holds_erased(stored: dict[str, Any], state: LearnerState, related: bool) -> bool:
    """Whether a version may hold what has since been unlearned or forgotten."""
    then = stored.get("history", [])
    since = [now for i, now in enumerate(state.history) if then[i : i + 1] != [now]]
    actions = {event["action"] for event in since}
    if not actions & {"unlearn", "forget"}:
        return False
    if "unlearn" in actions or not related or "classes" not in stored:
        return True
    if then == state.history[: len(then)]:
        pairs = zip(stored["classes"], state.names, strict=False)
        return any(name and not now for name, now in pairs)
    # After a roll-back, an id may stand for another class than it does in that version.
    forgotten = {event["name"] for event in since if event["action"] == "forget"}
    held = set(filter(None, stored["classes"]))
    return bool(_with_earlier_names(forgotten, state.history) & _with_earlier_names(held, then))


def _with_earlier_names(names: set[str], history: list[dict[str, Any]]) -> set[str]:
    """These names, and those of the classes that were renamed or merged into them."""
    names = set(names)
    for event in reversed(history):
        if event["action"] in ("rename", "merge_classes") and event["to"] in names:
            names.add(event["name"])
    return names
