"""Renaming a class. It touches only a learner's description, and so needs no TensorFlow."""

from collections.abc import Mapping, Sequence
from typing import Any

from kcl.errors import InputError, did_you_mean
from kcl.learner.history import event
from kcl.pipelines.datasets.names import normalize, refuse_look_alikes

Names = list[str | None]


def id_of(names: Sequence[str | None], name: str) -> int:
    name = normalize(name)
    if name not in names:
        known = [each for each in names if each is not None]
        raise InputError(f"There is no class {name!r}.{did_you_mean(name, known)}")
    return names.index(name)


def with_new_name(
    names: Names, former_names: Mapping[str, int], label: int, name: str
) -> tuple[Names, dict[str, int]]:
    """The names by id, and the ids by former name."""
    others = [other for its_id, other in enumerate(names) if other and its_id != label]
    if name in others:
        raise InputError(f"There is a class {name!r} already. Choose another name.")
    refuse_look_alikes([*others, name])
    former = {**former_names, str(names[label]): label}
    former.pop(name, None)
    return [*names[:label], name, *names[label + 1 :]], former


def renamed_description(stored: dict[str, Any], name: str, new_name: str) -> dict[str, Any]:
    """What a learner that was loaded, renamed and saved would write."""
    label = id_of(stored["classes"], name)
    name = stored["classes"][label]
    new_name = normalize(new_name)
    names, former_names = with_new_name(stored["classes"], stored["former_names"], label, new_name)
    counts = stored["image_counts"]
    return stored | {
        "classes": names,
        "former_names": former_names,
        "history": [*stored["history"], event("rename", name=name, to=new_name)],
        "image_counts": {new_name if each == name else each: counts[each] for each in counts},
    }
