"""Format 1 kept no digest of an image, but a fingerprint of each update's data."""

from dataclasses import replace

import numpy as np

from kcl.learner.catalogue.arrivals import under_ids
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.delivery import Delivery
from kcl.learner.catalogue.identity import rows_of
from kcl.learner.catalogue.labelling import sole_sightings
from kcl.learner.catalogue.origins import Origin, numbered
from kcl.learner.history import History
from kcl.learner.snapshot import Snapshot
from kcl.pipelines.sources import Data
from kcl.pipelines.streams.digests import with_digests


def with_rows_of(snapshot: Snapshot, data: Data) -> Snapshot:
    """Gives the images rows, if they are the whole of an update that held nothing out."""
    classes = snapshot.classes
    ids = classes.ids_by_any_name
    if not classes.unrecorded or data.test is not None or not ids.keys() >= {*data.class_names}:
        return snapshot
    wanted = {
        "fingerprint": data.fingerprint,
        "images": len(data.train),
        "ids": sorted(ids[name] for name in data.class_names),
        "scores": None,
    }
    numbers = [
        number
        for number, entry in enumerate(snapshot.history)
        if all(entry.get(key) == value for key, value in wanted.items())
    ]
    if not numbers:
        return snapshot
    history = list(snapshot.history)
    for number in numbers:
        history[number] = {
            key: value for key, value in history[number].items() if key != "fingerprint"
        }

    images = under_ids(data.train, data.class_names, ids)
    shaped_features = numbers[0] == 0 and snapshot.fit.trains_features
    rows = replace(
        rows_of(with_digests(images)),
        labels=images.labels,
        shaped_features=np.full(len(images), shaped_features),
    )
    origins, source = numbered(snapshot.catalogue.origins, Origin("earlier"))
    rows = replace(rows, records=sole_sightings(rows.labels, classes, source))
    catalogue = (snapshot.catalogue + Catalogue.of(rows)).with_classes(classes, origins)
    counts = snapshot.fit.image_counts
    with_rows = catalogue.class_sizes()
    complete = {label for name, label in classes.ids.items() if counts[name] == with_rows[label]}
    catalogue = catalogue.with_classes(replace(classes, unrecorded=classes.unrecorded - complete))
    return replace(snapshot, fit=snapshot.fit.having(catalogue), history=history)


def known_as_a_whole(snapshot: Snapshot, delivery: Delivery) -> np.ndarray:
    """Returns the class id of each image that was learned and has no row, and -1 for the others."""
    data = delivery.data
    learned = [
        label
        for entry in snapshot.history
        if entry.get("fingerprint") == data.fingerprint and "scores" not in entry
        for label in entry["ids"]
    ]
    ids = np.array([snapshot.classes.ids_by_any_name.get(name, -1) for name in data.class_names])
    labels = ids[delivery.images.labels]
    has_no_row = snapshot.catalogue.find(delivery.rows.digests) < 0
    return np.where(np.isin(labels, learned) & has_no_row, labels, -1)


def under_new_ids(history: History, ids: np.ndarray) -> History:
    """Follows a merge of classes, so that an update's data is still known again."""
    return [
        entry | {"ids": np.unique(ids[entry["ids"]]).tolist()} if "fingerprint" in entry else entry
        for entry in history
    ]
