"""Data sets from image files, which stay on disk."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kcl.errors import InputError, first_few
from kcl.pipelines.datasets.fitted_photos import FittedPhotos
from kcl.pipelines.datasets.inspection import Inspection, Photo
from kcl.pipelines.datasets.names import refuse_look_alikes
from kcl.pipelines.datasets.rows import Listing
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.images.pixels import PixelRange, PixelReader
from kcl.pipelines.sources import Data, Source


def load_files(
    listings: Sequence[Listing],
    request: FormatRequest,
    pixel_range: PixelRange,
    root: Path | None,
    skip_unreadable: bool = False,
) -> Data:
    """A training and maybe a test split, found under `root` or else named one by one."""
    refuse_look_alikes(name for listing in listings for name in listing)
    read = PixelReader(pixel_range, request.least_jpeg_side)
    files = [path for listing in listings for paths in listing.values() for path in paths]
    # A file always gives three channels, so its size is all that could still change the format.
    fitted = None
    if request.decodes_once and request.size:
        fitted = FittedPhotos(request.settle({(*request.size, 3)}))
    photos, skipped = Inspection(
        read,
        skip_notes=root is not None,
        skip_unreadable=skip_unreadable,
        fitted=fitted,
        recognise=request.recognise,
    ).of(files)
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
        return replace(
            source,
            origins=paths,
            original=lambda row: found[paths[row]].original,
            files=np.array([found[path].file for path in paths], np.uint64),
        )

    train, *test = map(source, splits)
    return Data(
        names, train, test[0] if test and len(test[0]) else None, digest.hexdigest(), skipped
    )


def _if_jpeg(path: str) -> bytes:
    """The bytes of a file that is named as one. If it has gone, decoding it will say so."""
    with contextlib.suppress(OSError):
        return Path(path).read_bytes() if path.lower().endswith((".jpg", ".jpeg")) else b""
    return b""
