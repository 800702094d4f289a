"""From whatever names some of a learner's images to their rows."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kcl.errors import InputError, first_few
from kcl.learner import format_1
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.delivery import all_images
from kcl.learner.catalogue.identity import find_photos, rows_of, under_known_ids
from kcl.learner.catalogue.origins import files_of
from kcl.learner.catalogue.rows import Rows
from kcl.learner.reading import Reading
from kcl.learner.results import Example, example_name
from kcl.learner.snapshot import Snapshot
from kcl.pipelines.datasets.grids import TABLE_SUFFIXES
from kcl.pipelines.datasets.labelled_folders import has_a_table
from kcl.pipelines.datasets.loading import is_table, is_training_and_test
from kcl.pipelines.datasets.rows import split_named
from kcl.pipelines.images.pixels import content_if_open, is_path
from kcl.pipelines.paths import absolute, local_path
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.streams.digests import rows_with, with_digests

_ID = re.compile("[0-9a-f]{16}")


@dataclass(frozen=True)
class Selection:
    """Photos that are named by their ids, their pixels, or the paths of files that have gone."""

    snapshot: Snapshot  # in which the images of a format 1 update may now have rows
    photos: Rows  # first one for each of the images, and then for each id
    required: np.ndarray  # marks the photos that it is a mistake to name if they are not known
    images: Source | None = None
    lost_paths: list[str] = field(default_factory=list)  # of files or folders

    @classmethod
    def of(cls, snapshot: Snapshot, given: Any, reading: Reading) -> "Selection":
        """Takes examples or their ids, labelled data, or images. No label plays a part."""
        given = content_if_open(given)
        if _is_labelled(given):
            return cls._of_data(snapshot, reading.for_update().labelled_with_warnings(given))
        if is_path(given) and local_path(given, "An image").is_dir():
            return cls._of_folder(snapshot, local_path(given, "An image"), reading)
        if isinstance(given, Example) or is_path(given):
            given = [given]
        is_one_whole = hasattr(given, "ndim") or isinstance(given, bytes | tf.data.Dataset)
        if is_one_whole or not isinstance(given, Iterable):
            return cls._of_images(snapshot, reading.unlabelled(given))
        return cls._of_list(snapshot, list(given), reading)

    @classmethod
    def _of_list(cls, snapshot: Snapshot, given: list[Any], reading: Reading) -> "Selection":
        if not given:
            raise InputError("Expected examples or images. Received none.")
        ids = []
        lost_paths = []
        images = []
        for each in given:
            if isinstance(each, Example):
                ids.append(int(each.id, 16))
            elif not is_path(each) or local_path(each, "An image").exists():
                images.append(each)
            elif _ID.fullmatch(str(each)):
                ids.append(int(str(each), 16))
            else:
                lost_paths.append(absolute(each))
        by_id = Rows.of(np.array(ids, np.uint64))
        if not images:
            return cls(snapshot, by_id, np.ones(len(ids), bool), lost_paths=lost_paths)
        by_pixels = cls._of_images(snapshot, reading.unlabelled(images))
        photos = Rows.join([by_pixels.photos, by_id])
        return cls(snapshot, photos, np.ones(len(photos), bool), by_pixels.images, lost_paths)

    @classmethod
    def _of_images(
        cls, snapshot: Snapshot, images: Source, required: np.ndarray | bool = True
    ) -> "Selection":
        images = with_digests(images)
        photos = under_known_ids(rows_of(images), snapshot.catalogue.rows)
        # Up to format 3, a photo that came under several labels got no row.
        firsts = rows_with(photos.digests, photos.digests)
        required = required & (np.bincount(firsts)[firsts] == 1)
        return cls(snapshot, photos, required, replace(images, ids=photos.digests))

    @classmethod
    def _of_data(cls, snapshot: Snapshot, data: Data) -> "Selection":
        """Test images may never have been held out."""
        images = all_images(data)
        is_training = np.arange(len(images)) < len(data.train)
        return cls._of_images(format_1.with_rows_of(snapshot, data), images, is_training)

    @classmethod
    def _of_folder(cls, snapshot: Snapshot, folder: Path, reading: Reading) -> "Selection":
        """An update may not have read a held-out split, or the images that a table leaves out."""
        if snapshot.classes.unrecorded or has_a_table(folder):
            with contextlib.suppress(InputError):
                return cls._of_data(snapshot, reading.for_update().labelled_with_warnings(folder))
        images = reading.unlabelled(folder)
        folders = (Path(str(path)).relative_to(folder).parts[:-1] for path in images.paths())
        is_training = [{*map(split_named, parts)} <= {None, "train"} for parts in folders]
        return cls._of_images(snapshot, images, np.array(is_training))

    def rows_in(self, catalogue: Catalogue, also_by_path: bool = False) -> np.ndarray:
        """Returns the photos' positions. `also_by_path` adds all that their files have held."""
        found = find_photos(catalogue.rows, self.photos)
        marked = np.isin(catalogue.rows.digests, catalogue.rows.digests[found[found >= 0]])
        # Learners that decode at different scales may each have brought a row for one file.
        marked |= np.isin(catalogue.rows.files, self.photos.files[self.photos.files != 0])
        present = self.images.paths() if also_by_path and self.images else []
        paths = [*self.lost_paths, *map(absolute, filter(None, present))]
        if paths:
            marked |= _has_path(catalogue, paths, folders=self.lost_paths)
        return np.flatnonzero(marked)

    def require_known(self, catalogues: Sequence[Catalogue]) -> None:
        """Refuses the selection if something that it names is in none of these."""
        missing = np.ones(len(self.photos), bool)
        for catalogue in catalogues:
            missing &= find_photos(catalogue.rows, self.photos) < 0
        if not (missing.all() and not self.lost_paths):
            missing &= self.required
        names = [self._name_of(row) for row in np.flatnonzero(missing).tolist()]
        if names:
            raise InputError(
                f"The learner does not hold these images: {first_few(names)}.\n{self._advice}"
            )
        unknown = set(self.lost_paths)
        for catalogue in catalogues if unknown else ():
            files = files_of(itertools.chain(*catalogue.rows.records), catalogue.origins)
            unknown -= {*files, *_folders_above(files)}
        if unknown:
            raise InputError(
                f"{first_few(sorted(unknown))} does not exist, and no image came from there."
            )

    def _name_of(self, row: int) -> str:
        if self.images is not None and row < len(self.images):
            return self.images.name_of(row)
        return example_name(self.photos.digests[row])

    @property
    def _advice(self) -> str:
        if not self.snapshot.classes.unrecorded:
            return "Give them with the pixels that they were taught with."
        return (
            "It has no record of the single images that an earlier kcl gave it in a run or in "
            "format 1. Of those, it knows only the whole data of an update that held nothing out."
        )


def _folders_above(files: Iterable[str]) -> set[str]:
    folders = set(map(os.path.dirname, files))
    return {str(above) for folder in folders for above in (folder, *Path(folder).parents)}


def _has_path(catalogue: Catalogue, files: Iterable[str], folders: Iterable[str]) -> np.ndarray:
    """Marks the rows that have come from one of these files or folders."""
    wanted = set(files)
    within = tuple(folder + os.sep for folder in folders)
    return np.array(
        [
            any(
                file in wanted or file.startswith(within)
                for file in files_of(record, catalogue.origins)
            )
            for record in catalogue.rows.records
        ],
        bool,
    )


def _is_labelled(given: Any) -> bool:
    if is_path(given):
        path = local_path(given, "The data")
        return path.suffix.lower() in (*TABLE_SUFFIXES, ".npz") and not path.is_dir()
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
