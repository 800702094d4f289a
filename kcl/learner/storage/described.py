"""What can be told or changed of a version from its description alone, without TensorFlow."""

from dataclasses import replace

from kcl.learner.catalogue.classes import Classes
from kcl.learner.history import extended
from kcl.pipelines.datasets.names import normalize
from kcl.store.description import Description


def classes_of(stored: Description) -> Classes:
    return Classes(
        names=tuple(stored.classes),
        former=stored.former_names,
        unrecorded=frozenset(stored.untraced),
        renames=tuple(stored.renames),
    )


def renamed(stored: Description, name: str, new_name: str) -> Description:
    """Returns what a learner that was loaded, renamed and saved would write."""
    old = classes_of(stored)
    label = old.id_of(name)
    new = old.renaming(label, normalize(new_name))
    counts = stored.image_counts or {}
    return replace(
        stored,
        classes=list(new.names),
        former_names=new.former,
        renames=list(new.renames),
        history=extended(stored.history, "rename", name=old.names[label], to=new.names[label]),
        image_counts={new.name_of(old.ids[each]): count for each, count in counts.items()},
    )
