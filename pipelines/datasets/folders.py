"""Data sets from image files, which stay on disk."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import filetype
import numpy as np

from kcl.backend.machine import usable_cores
from kcl.errors import InputError, first_few
from kcl.pipelines import progress
from kcl.pipelines.datasets.fitted_photos import FittedPhotos
from kcl.pipelines.datasets.layouts import named_as_image
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.datasets.rows import Listing
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.images.pixels import PixelRange, PixelReader, UnknownFormat
from kcl.pipelines.limits import check_limit
from kcl.pipelines.sources import Data, Source, digest_of

_FILES_AT_ONCE = 1024
_ENOUGH_TO_REFUSE = 1000


class Photo(NamedTuple):
    digest: bytes
    path: str
    shape: tuple[int, ...]


def load_files(
    listings: Sequence[Listing],
    request: FormatRequest,
    pixel_range: PixelRange,
    root: Path | None,
    skip_unreadable: bool = False,
) -> Data:
    """A training and maybe a test split, found under `root` or else named one by one."""
    refuse_look_alikes(name for listing in listings for name in listing)
    read = PixelReader(pixel_range)
    files = [path for listing in listings for paths in listing.values() for path in paths]
    # A file always gives three channels, so its size is all that could still change the format.
    fitted = None
    if request.decodes_once and request.size:
        fitted = FittedPhotos(request.settle({(*request.size, 3)}))
    photos, skipped = inspect(files, read, root is not None, skip_unreadable, fitted)
    found = {photo.path: photo for photo in photos}
    lost = {
        name
        for name, paths in listings[0].items()
        if skipped.keys() & paths and not found.keys() & paths
    }
    if lost and lost == listings[0].keys():
        raise InputError(f"No image can be read: {first_few([*skipped.values()])}.")
    listings = [{n: paths for n, paths in each.items() if n not in lost} for each in listings]
    names = tuple(dict.fromkeys(name for listing in listings for name in listing))
    splits = [
        {name: [found[p] for p in paths if p in found] for name, paths in listing.items()}
        for listing in listings
    ]
    empty = [repr(name) for name, photos in splits[0].items() if not photos]
    if empty:
        raise InputError(f"No images in {first_few(empty)} under {root}. Add some, or remove it.")
    read.check()
    format = request.settle({photo.shape for photo in found.values()})
    digest = hashlib.sha256()

    def source(split: dict[str, list[Photo]]) -> Source:
        # In order of content, so that file names and nesting cannot change a result.
        classes = [sorted(split.get(name, [])) for name in names]
        counts = [len(photos) for photos in classes]
        paths = np.array([photo.path for photos in classes for photo in photos], object)
        digest.update(json.dumps([names, counts]).encode())
        digest.update(b"".join(photo.digest for photos in classes for photo in photos))
        labels = np.repeat(np.arange(len(names), dtype=np.int32), counts)
        undecoded = None if pixel_range else lambda row: _if_jpeg(paths[row])
        source = Source.from_loader(lambda row: read(paths[row]), labels, format, undecoded)
        if fitted:
            source = fitted.serving(source, paths.tolist())
        return replace(source, origins=paths, original=lambda row: found[paths[row]].digest)

    train, *test = map(source, splits)
    return Data(
        names, train, test[0] if test and len(test[0]) else None, digest.hexdigest(), skipped
    )


def _if_jpeg(path: str) -> bytes:
    """The bytes of a file that is named as one. If it has gone, decoding it will say so."""
    with contextlib.suppress(OSError):
        return Path(path).read_bytes() if path.lower().endswith((".jpg", ".jpeg")) else b""
    return b""


def inspect(
    paths: Sequence[str],
    read: PixelReader,
    skip_notes: bool,
    skip_unreadable: bool = False,
    fitted: FittedPhotos | None = None,
) -> tuple[list[Photo], dict[str, str]]:
    """Decode every file once. The broken ones are named in one error, or returned with reasons."""
    check_limit("images", len(paths))
    photos = []
    broken = {}
    look_at = functools.partial(_inspect_file, read, skip_notes, fitted)
    with ThreadPoolExecutor(min(16, usable_cores())) as pool:
        each: Any = pool.map if len(paths) > 1 else map  # starting a thread takes longer
        for start in range(0, len(paths), _FILES_AT_ONCE):  # map() would queue all of them
            part = paths[start : start + _FILES_AT_ONCE]
            for place, finding in enumerate(each(look_at, part)):
                if isinstance(finding, Photo):
                    photos.append(finding)
                elif finding is not None:
                    broken[part[place]] = finding
                progress.tell("Checking", done=start + place + 1, total=len(paths))
            if len(broken) >= _ENOUGH_TO_REFUSE and not skip_unreadable:
                break
    if broken and not skip_unreadable:
        raise InputError(
            f"Unusable images: {first_few([*broken.values()])}.\nRemove or replace them."
        )
    return photos, broken


def _inspect_file(
    read: PixelReader, skip_notes: bool, fitted: FittedPhotos | None, path: str
) -> Photo | str | None:
    """The photo, or why it cannot be read, or None for a file that is no image."""
    try:
        image = read(path)
    except InputError as error:
        is_note = isinstance(error, UnknownFormat) and not named_as_image(path)
        if skip_notes and is_note and not filetype.is_image(path):
            return None
        return str(error).rstrip(".")
    if fitted:
        fitted.add(path, image)
    return Photo(digest_of(image), path, image.shape)
