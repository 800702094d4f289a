"""What of an update's data is new to the learner, and what is held out to score it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kcl.errors import InputError, first_few
from kcl.learner.learner_state import LearnerState
from kcl.learner.repeats import SeenImages, digests_of
from kcl.learner.reports import Report
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.limits import check_limit
from kcl.pipelines.sources import Data, Source, held_out_rows
from kcl.pipelines.streams.digests import with_digests


def under_ids(source: Source, names: Sequence[str], ids: dict[str, int]) -> Source:
    """The source with a learner's class ids as labels, less the classes that it does not know."""
    refuse_look_alikes([*ids, *names])
    return source.relabel(np.array([ids.get(name, -1) for name in names]))


@dataclass(frozen=True)
class UpdateData:
    """Its labels are the ids that the classes will have after the update."""

    report: Report  # as far as it is known before training
    train: Source
    validation: Source
    validation_digests: np.ndarray
    seen: SeenImages  # the rows that it adds

    @classmethod
    def of(cls, data: Data, state: LearnerState, validation_fraction: float) -> "UpdateData":
        old = state.ids
        names = data.class_names
        given = with_digests(data.train)
        taught = dict.fromkeys(names[label] for label in np.unique(given.labels))
        strays = [repr(name) for name in names if name not in taught and name not in old]
        if strays:
            raise InputError(
                f"There are test images but no training images of {first_few(strays)}."
            )
        if validation_fraction and data.test is not None:
            raise InputError("The data has a test split of its own. Remove validation_fraction.")
        new = [name for name in taught if name not in old]
        check_limit("classes", len(old) + len(new))
        ids = old | {name: label for label, name in enumerate(new, len(state.names))}
        images = under_ids(given, names, ids)
        digests = digests_of(given)

        known = state.seen.holds(digests, images.labels, learned=True)
        known |= _came_before(data, state, images.labels)
        held = np.zeros(len(images), bool)
        if validation_fraction:  # an image that was held out once stays so
            held = ~known & state.seen.holds(digests, images.labels, learned=False)
            fresh = np.flatnonzero(~known & ~held)
            held[fresh] = held_out_rows(given.labels[fresh], validation_fraction, state.seed)
        fresh = np.flatnonzero(~known & ~held)
        trained = np.flatnonzero(~held) if state.method.relearns_known_images else fresh

        validation = images.take(np.flatnonzero(held))
        of_validation = digests[held]
        if data.test is not None:
            validation = with_digests(under_ids(data.test, names, ids))
            of_validation = digests_of(validation)
        first_held = ~state.seen.holds(of_validation, validation.labels, learned=False)
        seen = SeenImages.of(digests[fresh], images.labels[fresh], True, state.shapes_its_encoder)
        formative = state.shapes_its_encoder and data.test is None  # filters precede the split
        seen += SeenImages.of(of_validation, validation.labels, False, formative).take(first_held)

        earlier = state.seen.labels_of(digests[fresh])
        moved = np.flatnonzero((earlier >= 0) & (earlier != images.labels[fresh]))
        brought = {*given.labels[fresh if len(fresh) else slice(None)]}
        report = Report(
            new_classes=tuple(new) if len(fresh) else (),
            known_classes=tuple(n for i, n in enumerate(names) if i in brought and n in old),
            old_classes=tuple(old),
            images=int((~held).sum()),
            already_learned=not len(fresh),
            known_images=int(known.sum()),
            relabelled={images.name_of(fresh[i]): str(state.names[earlier[i]]) for i in moved},
            skipped=data.skipped,
        )
        return cls(report, images.take(trained), validation, of_validation, seen)


def _came_before(data: Data, state: LearnerState, labels: np.ndarray) -> np.ndarray:
    """Data is also known as a whole: after a renaming, and where its digests were never kept."""
    alive = {*state.ids.values()}
    known = np.zeros(len(labels), bool)
    for entry in state.history:
        if entry.get("fingerprint") == data.fingerprint:
            known |= alive >= {*entry["ids"]} or np.isin(labels, [*alive & {*entry["ids"]}])
    return known
