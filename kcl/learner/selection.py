"""From whatever names some of a learner's images to their rows."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kcl.errors import InputError, first_few
from kcl.learner import format_1
from kcl.learner.catalogue.arrivals import absolute, all_images, conflicting
from kcl.learner.reading import Reading
from kcl.learner.results import Example
from kcl.learner.snapshot import Snapshot
from kcl.pipelines.datasets.grids import TABLE_SUFFIXES
from kcl.pipelines.datasets.loading import is_table, is_training_and_test
from kcl.pipelines.images.known_files import UNKNOWN
from kcl.pipelines.images.pixels import is_path
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.streams.digests import short_digests, with_digests

_ID = re.compile("[0-9a-f]{16}")


@dataclass(frozen=True)
class Selection:
    snapshot: Snapshot  # in which the images of a format 1 update may now have rows
    rows: np.ndarray
    images: Source | None = None  # if they were given

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        given: Any,
        reading: Reading,
    ) -> "Selection":
        """Examples or their ids, labelled data, or images. No label plays a part."""
        if _is_labelled(given):
            return cls._of_data(snapshot, reading.for_update().labelled_with_warnings(given))
        if isinstance(given, Example) or is_path(given):
            given = [given]
        if (
            isinstance(given, Iterable)
            and not hasattr(given, "ndim")
            and not isinstance(given, bytes | tf.data.Dataset)
        ):
            given = list(given)
            if not given:
                raise InputError("Expected examples or images. Received none.")
            digests = _digests_of_examples(snapshot, given)
            if digests is not None:
                _require_known(snapshot, digests, lambda row: f"example {digests[row]:016x}")
                return cls(snapshot, snapshot.catalogue.holding(digests))
        images = with_digests(reading.unlabelled(given))
        return cls._of_images(snapshot, images, needed=np.arange(len(images)))

    @classmethod
    def _of_images(cls, snapshot: Snapshot, images: Source, needed: np.ndarray) -> "Selection":
        """A merge may have brought rows whose files were decoded at another scale."""
        catalogue = snapshot.catalogue
        digests = short_digests(images)
        files = images.file_digests()
        of_rows = np.where(catalogue.has_features, catalogue.rows.files, UNKNOWN)
        by_file = np.flatnonzero(np.isin(of_rows, files) & (of_rows != UNKNOWN))
        needed = needed[~np.isin(files[needed], of_rows[by_file])]
        _require_known(snapshot, digests[needed], lambda row: images.name_of(needed[row]))
        return cls(snapshot, np.union1d(catalogue.holding(digests), by_file), images)

    @classmethod
    def _of_data(cls, snapshot: Snapshot, data: Data) -> "Selection":
        """Test images may never have been held out, and conflicts were never learned."""
        snapshot = format_1.with_rows_of(snapshot, data)
        images = all_images(data)
        digests = short_digests(images)
        needed = np.flatnonzero(~conflicting(digests, images.labels)[: len(data.train)])
        return cls._of_images(snapshot, images, needed)

    @classmethod
    def of_update(cls, snapshot: Snapshot, update: int) -> "Selection":
        if update not in range(1, snapshot.updates + 1) or isinstance(update, bool):
            raise InputError(
                f"There is no update {update!r}. They count from 1 to {snapshot.updates}."
            )
        rows = np.flatnonzero(snapshot.catalogue.rows.updates == update)
        if not len(rows):
            raise InputError(
                f"The learner has no row of update {update}. Its images have gone, or came in a "
                "run or under an earlier kcl. In the last case, give the images themselves."
            )
        return cls(snapshot, rows)


def _is_labelled(given: Any) -> bool:
    if is_path(given):
        path = local_path(given, "The data")
        if path.is_dir():
            return any(each.is_dir() and not each.name.startswith(".") for each in path.iterdir())
        return path.suffix.lower() in (*TABLE_SUFFIXES, ".npz")
    if is_table(given) or is_training_and_test(given):
        return True
    if isinstance(given, tuple | list) and len(given) == 2:
        labels = given[1]
        is_image = is_path(labels) or isinstance(labels, bytes) or getattr(labels, "ndim", 1) > 2
        return not is_image and hasattr(labels, "__len__") and _has_other_rank(*given)
    return isinstance(given, tf.data.Dataset) and isinstance(given.element_spec, tuple)


def _has_other_rank(images: Any, labels: Any) -> bool:
    """Two grey images are no batch with its one-hot labels."""
    return getattr(images, "ndim", 3) > 2 or getattr(labels, "ndim", 1) < 2


def _digests_of_examples(snapshot: Snapshot, given: list[Any]) -> np.ndarray | None:
    """None unless each is an example, an id, or the path of an example whose file has gone."""
    by_path: dict[str, int] = {}
    digests = []
    for each in given:
        if isinstance(each, Example):
            digests.append(int(each.id, 16))
        elif not is_path(each) or Path(each).expanduser().exists():
            return None
        elif _ID.fullmatch(str(each)):
            digests.append(int(str(each), 16))
        else:
            rows = snapshot.catalogue.rows
            by_path = by_path or dict(zip(rows.paths, rows.digests.tolist(), strict=True))
            if absolute(each) not in by_path:
                return None
            digests.append(by_path[absolute(each)])
    return np.array(digests, np.uint64)


def _require_known(snapshot: Snapshot, digests: np.ndarray, name_of: Callable[[int], str]) -> None:
    missing = np.flatnonzero(snapshot.catalogue.find(digests) < 0).tolist()
    if not missing:
        return
    reason = "Give them with the pixels that they were taught with."
    if snapshot.classes.unrecorded:
        reason = (
            "It has no record of the single images that it got in a run or in format 1. Of those, "
            "it knows only the whole data of an update that held nothing out."
        )
    names = first_few([name_of(row) for row in missing])
    raise InputError(f"The learner does not hold these images: {names}.\n{reason}")
