"""A source is labels plus a way to read images by row number."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kcl.errors import InputError
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.images.known_files import UNKNOWN
from kcl.pipelines.randomness import generator

Reader = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


def digest_of(image: np.ndarray) -> bytes:
    """Sixteen bytes by which these pixels are known."""
    return hashlib.sha256(np.ascontiguousarray(image).data).digest()[:16]


class Original(NamedTuple):
    """The digests of an image before any resizing."""

    as_given: bytes
    in_colour: bytes  # a grey array has that of its file, which is read with three channels

    @classmethod
    def of(cls, image: np.ndarray) -> "Original":
        digest = digest_of(image)
        return cls(digest, digest_of(image.repeat(3, axis=-1)) if image.shape[-1] == 1 else digest)


@dataclass(frozen=True, eq=False)
class Source:
    labels: np.ndarray
    format: ImageFormat
    reader: Reader
    origins: np.ndarray | None = None  # each image's path, or its row in what the user gave
    digests: np.ndarray | None = None  # of the images as they are read, once those are known
    original: Callable[[int], Original] | None = None
    files: np.ndarray | None = None  # the digest of each image's file, where that is known
    ids: np.ndarray | None = None  # by which a learner knows the images

    @classmethod
    def from_loader(
        cls,
        load: Callable[[int], np.ndarray],
        labels: np.ndarray,
        format: ImageFormat,
        load_file: Callable[[int], bytes] | None = None,
    ) -> "Source":
        """Images that `load` fetches one at a time, at any size, and `load_file` undecoded."""

        def read(rows: np.ndarray, crops: np.ndarray | None) -> np.ndarray:
            images = np.empty((len(rows), *format.shape), np.uint8)
            done = {}
            if load_file and crops is not None:
                from kcl.pipelines.images.jpeg_crops import crop_jpegs  # it imports TensorFlow

                done = crop_jpegs([*map(load_file, rows)], crops, format)
            for i, row in enumerate(rows):
                crop = None if crops is None else crops[i]
                images[i] = done[i] if i in done else format.conform(load(row), crop)
            return images

        return cls(labels, format, read, original=lambda row: Original.of(load(row)))

    @classmethod
    def from_array(cls, images: np.ndarray, labels: np.ndarray, format: ImageFormat) -> "Source":
        """uint8 images of one size, in memory or mapped from a file."""
        singly = cls.from_loader(images.__getitem__, labels, format)

        def read(rows: np.ndarray, crops: np.ndarray | None) -> np.ndarray:
            if crops is not None:
                return singly.read(rows, crops)
            return format.conform(np.asarray(images[rows]))

        return replace(singly, reader=read)

    @classmethod
    def blank(cls, count: int, format: ImageFormat) -> "Source":
        """Black images, which take no memory."""
        black = np.broadcast_to(np.uint8(0), (count, *format.shape))
        return cls.from_array(black, np.zeros(count, np.int32), format)

    @classmethod
    def join(cls, parts: Sequence["Source"]) -> "Source":
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *map(len, parts)])
        format = parts[0].format

        def read(rows: np.ndarray, crops: np.ndarray | None) -> np.ndarray:
            images = np.empty((len(rows), *format.shape), np.uint8)
            owners = np.searchsorted(starts, rows, side="right") - 1
            for owner in np.unique(owners):
                held = owners == owner
                held_crops = None if crops is None else crops[held]
                images[held] = parts[owner].read(rows[held] - starts[owner], held_crops)
            return images

        def original(row: int) -> Original:
            owner = int(np.searchsorted(starts, row, side="right")) - 1
            return parts[owner].original_of(row - starts[owner])

        def joined(columns: list[Any]) -> np.ndarray | None:
            return None if any(column is None for column in columns) else np.concatenate(columns)

        return cls(
            labels=np.concatenate([part.labels for part in parts]),
            format=format,
            reader=read,
            origins=joined([part.origins for part in parts]),
            digests=joined([part.digests for part in parts]),
            original=original,
            files=np.concatenate([part.file_digests() for part in parts]),
            ids=joined([part.ids for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Source") -> "Source":
        return self.join([self, other])

    def read(self, rows: np.ndarray, crops: np.ndarray | None = None) -> np.ndarray:
        """uint8 images in the source's format, each optionally cut from its full-size original."""
        return self.reader(rows, crops)

    def take(self, rows: np.ndarray) -> "Source":
        def read(at: np.ndarray, crops: np.ndarray | None) -> np.ndarray:
            return self.read(rows[at], crops)

        return Source(
            labels=self.labels[rows],
            format=self.format,
            reader=read,
            origins=rows if self.origins is None else self.origins[rows],
            digests=None if self.digests is None else self.digests[rows],
            original=lambda at: self.original_of(rows[at]),
            files=None if self.files is None else self.files[rows],
            ids=None if self.ids is None else self.ids[rows],
        )

    def original_of(self, row: int) -> Original:
        """Returns the digests of the image that this one was resized, turned or mirrored from."""
        return self.original(row) if self.original else Original.of(self.read(np.array([row]))[0])

    def file_digests(self) -> np.ndarray:
        return np.full(len(self), UNKNOWN, np.uint64) if self.files is None else self.files

    def made_from(self, row: int) -> list[bytes]:
        """The digests of its original and its file. A reduced JPEG shares only the second."""
        file = UNKNOWN if self.files is None else int(self.files[row])
        return [
            self.original_of(row).as_given,
            *([file.to_bytes(8, "little")] if file != UNKNOWN else []),
        ]

    def paths(self) -> list[str | None]:
        """Lists each image's path, or None for one that came from no file."""
        origins = [None] * len(self) if self.origins is None else self.origins
        return [origin if isinstance(origin, str) else None for origin in origins]

    def name_of(self, row: int) -> str:
        origin = row if self.origins is None else self.origins[row]
        return origin if isinstance(origin, str) else f"image {origin}"

    def of_class(self, label: int) -> "Source":
        return self.take(np.flatnonzero(self.labels == label))

    def relabel(self, new_label: np.ndarray) -> "Source":
        """Label l becomes `new_label[l]`; images whose new label is negative are left out."""
        labels = new_label[self.labels].astype(np.int32)
        return replace(self, labels=labels).take(np.flatnonzero(labels >= 0))

    def move_pixels(self, origins: np.ndarray) -> "Source":
        """Pixel p shows what pixel `origins[p]` showed, or black where that is negative."""
        black = np.flatnonzero(origins < 0)

        def read(rows: np.ndarray, crops: np.ndarray | None) -> np.ndarray:
            images = self.read(rows, crops)
            moved = images.reshape(len(rows), len(origins), self.format.channels).take(origins, 1)
            moved[:, black] = 0
            return moved.reshape(images.shape)

        return replace(self, reader=read, digests=None)

    def mirrored(self) -> "Source":
        return replace(self, reader=lambda *at: self.read(*at)[:, :, ::-1], digests=None)

    def hold_out(self, fraction: float, seed: int) -> tuple["Source", "Source"]:
        held = held_out_rows(self.labels, fraction, seed)
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))


@dataclass(frozen=True)
class Data:
    """A labelled data set. The fingerprint changes whenever its content does."""

    class_names: tuple[str, ...]
    train: Source
    test: Source | None
    fingerprint: str
    skipped: dict[str, str] = field(default_factory=dict)  # unreadable files, with the reasons
    groups: dict[str, str] = field(default_factory=dict)  # by path, if a table gives them
    test_is_validation: bool = False  # by the name that the data set gives that split
    sorted_by_name: bool = False  # its classes have no order of their own
    # Why its `train` must not be used so: it is a held-out split, or lies beside an unlabelled one.
    not_for_training: str | None = None
    not_for_scoring: str | None = None

    def in_order_of(self, names: Sequence[str]) -> "Data":
        """With its classes numbered as they stand among these names."""
        numbers = {name: number for number, name in enumerate(names)}
        order = np.array([numbers[name] for name in self.class_names])
        return replace(
            self,
            class_names=tuple(names),
            train=self.train.relabel(order),
            test=self.test and self.test.relabel(order),
        )

    def check_trainable(self) -> None:
        if self.not_for_training:
            raise InputError(f"{self.not_for_training} Give images that are meant for training.")

    def for_scoring(self) -> Source:
        """Its test split, or all of it if it has no splits."""
        if self.not_for_scoring:
            raise InputError(f"{self.not_for_scoring} Name the labelled images to score.")
        return self.test or self.train


def held_out_rows(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask that splits every class. Where one has two images or more, both parts get some."""
    held = np.zeros(len(labels), bool)
    random = generator(seed, "validation")
    for rows in rows_by_value(labels).values():
        count = min(max(1, round(fraction * len(rows))), len(rows) - 1)
        held[random.choice(rows, count, replace=False)] = True
    return held


def rows_by_value(values: np.ndarray) -> dict[int, np.ndarray]:
    """In order of value, at a cost that does not grow with the number of distinct ones."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def rank_among_equals(values: np.ndarray) -> np.ndarray:
    """How many earlier entries have the same value."""
    order = np.argsort(values, kind="stable")
    rank = np.empty(len(values), np.int64)
    rank[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return rank


def in_runs(labels: np.ndarray, length: int, random: np.random.Generator) -> np.ndarray:
    """An order in which each class comes in evenly spread runs. Its shorter last run comes last."""
    runs = rank_among_equals(labels) // length
    whole_runs = (np.bincount(labels) // length)[labels]
    _, run_numbers = np.unique(labels.astype(np.int64) << 32 | runs, return_inverse=True)
    moments = runs + random.random(run_numbers.max() + 1)[run_numbers]
    return np.lexsort((moments / np.maximum(whole_runs, 1), runs == whole_runs))
