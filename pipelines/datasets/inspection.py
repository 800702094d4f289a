"""Checking image files, each of which is decoded once at most."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import filetype

from kcl.backend.machine import reading_threads
from kcl.errors import InputError, first_few
from kcl.pipelines import progress
from kcl.pipelines.datasets.fitted_photos import FittedPhotos
from kcl.pipelines.datasets.layouts import named_as_image
from kcl.pipelines.images.decoding import has_a_known_format
from kcl.pipelines.images.known_files import UNKNOWN, Recogniser, file_digest, last_change
from kcl.pipelines.images.pixels import PixelReader, UnknownFormat
from kcl.pipelines.limits import check_limit
from kcl.pipelines.sources import Original, digest_of

_FILES_AT_ONCE = 1024
_ENOUGH_TO_REFUSE = 1000
_MOST_BYTES_TO_DIGEST = 2**28  # a larger file may be past the limit, which is refused at once


class Photo(NamedTuple):
    digest: bytes
    path: str
    shape: tuple[int, ...]
    file: int  # the digest of its file

    @property
    def original(self) -> Original:
        return Original(as_given=self.digest, in_colour=self.digest)


@dataclass(frozen=True)
class Inspection:
    read: PixelReader
    skip_notes: bool  # files that are no images, and are not named as images
    skip_unreadable: bool = False
    fitted: FittedPhotos | None = None  # it is given each photo
    recognise: Recogniser | None = None  # the files that it knows are not decoded

    def of(self, paths: Sequence[str]) -> tuple[list[Photo], dict[str, str]]:
        """The broken files are named in one error, or returned with the reasons."""
        check_limit("images", len(paths))
        photos = []
        broken = {}
        with ThreadPoolExecutor(reading_threads()) as pool:
            each: Any = pool.map if len(paths) > 1 else map  # starting a thread takes longer
            for start in range(0, len(paths), _FILES_AT_ONCE):  # map() would queue all of them
                part = paths[start : start + _FILES_AT_ONCE]
                known = {path: self._recognised(path) for path in part}
                decoded = each(self._decoded, [path for path in part if not known[path]])
                for place, path in enumerate(part):
                    finding = known[path] or next(decoded)
                    if isinstance(finding, Photo):
                        photos.append(finding)
                    elif finding is not None:
                        broken[path] = finding
                    progress.tell("Checking", done=start + place + 1, total=len(paths))
                if len(broken) >= _ENOUGH_TO_REFUSE and not self.skip_unreadable:
                    break
        if broken and not self.skip_unreadable:
            raise InputError(
                f"Unusable images: {first_few([*broken.values()])}.\nRemove or replace them."
            )
        if self.recognise and self.read.all_blank:  # the known files have a say in that
            return replace(self, recognise=None).of(paths)
        return photos, broken

    def _recognised(self, path: str) -> Photo | None:
        if not (self.recognise and self.fitted):
            return None
        file = _digest(path)
        known = None if file == UNKNOWN else self.recognise(file)
        if known is None:
            return None
        self.fitted.digests[path] = known.fitted.ljust(16, b"\0")
        return Photo(known.original.ljust(16, b"\0"), path, self.fitted.shape, file)

    def _decoded(self, path: str) -> Photo | str | None:
        """The photo, or why it cannot be read, or None for a file that is no image."""
        before = last_change(path)
        try:
            image = self.read(path)
        except InputError as error:
            if self.skip_notes and isinstance(error, UnknownFormat) and not may_be_an_image(path):
                return None
            return str(error).rstrip(".")
        if self.fitted:
            self.fitted.add(path, image)
        file = _digest(path)
        if last_change(path) != before:  # its bytes and its pixels may be those of two files
            file = UNKNOWN
        return Photo(digest_of(image), path, image.shape, file)


def may_be_an_image(path: str) -> bool:
    """By its name or its first bytes."""
    with contextlib.suppress(OSError):
        return named_as_image(path) or filetype.is_image(path) or has_a_known_format(path)
    return True


def _digest(path: str) -> int:
    with contextlib.suppress(OSError, ValueError):  # decoding it will say what is wrong
        if may_be_an_image(path) and Path(path).stat().st_size <= _MOST_BYTES_TO_DIGEST:
            return file_digest(path)
    return UNKNOWN
