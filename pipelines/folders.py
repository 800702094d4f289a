"""Data sets from folders of images, one folder a class. Images stay on disk."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from .errors import InputError, first_few, first_line
from .images import MAX_PIXELS, FormatRequest, decode
from .names import normalize, refuse_look_alikes
from .sources import Data, Source

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
_TEST_FOLDERS = ("test", "val", "validation", "valid")
_IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif"),
}

Listing = dict[str, list[str]]  # class name to file paths


class Photo(NamedTuple):
    digest: bytes
    path: str
    shape: tuple[int, ...]


def load_folder(root: Path, request: FormatRequest) -> Data:
    return _load(root, _list_splits(root), request)


def load_loose_images(root: Path, request: FormatRequest) -> Data:
    """All images at any depth, as one class."""
    return _load(root, [{"any folder": list(find_files(root))}], request)


def _load(root: Path, listings: list[Listing], request: FormatRequest) -> Data:
    names = tuple(dict.fromkeys(name for listing in listings for name in listing))
    refuse_look_alikes(names)
    splits = [_inspect_classes(listing) for listing in listings]
    if empty := [repr(name) for name, photos in splits[0].items() if not photos]:
        raise InputError(f"No images in {first_few(empty)} under {root}. Add some, or remove it.")
    format = request.settle(
        {p.shape for split in splits for photos in split.values() for p in photos}
    )
    digest = hashlib.sha256()

    def source(split: dict[str, list[Photo]]) -> Source:
        # In order of content, so that file names and nesting cannot change a result.
        classes = [sorted(split.get(name, [])) for name in names]
        counts = [len(photos) for photos in classes]
        paths = [photo.path for photos in classes for photo in photos]
        digest.update(json.dumps([names, counts]).encode())
        digest.update(b"".join(photo.digest for photos in classes for photo in photos))
        labels = np.repeat(np.arange(len(names), dtype=np.int32), counts)
        return Source.from_loader(lambda row: decode(paths[row]), labels, format)

    train, *test = map(source, splits)
    return Data(names, train, test[0] if test and len(test[0]) else None, digest.hexdigest())


def find_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Every visible file at any depth, in order. Links are followed, but not in circles."""
    above |= {folder.resolve()}
    for path in visible(folder):
        if not path.is_dir():
            yield str(path)
        elif path.resolve() not in above:
            yield from find_files(path, above)


def inspect(paths: Sequence[str]) -> list[Photo]:
    """Decode every file once. Files that are no images are left out; broken ones are an error."""
    findings: list[Photo | str | None] = []
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        for start in range(0, len(paths), 1024):  # map() would queue a future for every path
            findings += pool.map(_inspect_file, paths[start : start + 1024])
    if problems := [finding for finding in findings if isinstance(finding, str)]:
        raise InputError(f"Unusable images: {first_few(problems)}.\nRemove or replace them.")
    return [finding for finding in findings if isinstance(finding, Photo)]


def _inspect_file(path: str) -> Photo | str | None:
    try:
        image = decode(path)
    except UnidentifiedImageError:
        named_as_image = Path(path).suffix.lower() in _IMAGE_SUFFIXES
        return f"{path} (corrupt, or in a format that cannot be read)" if named_as_image else None
    except Image.DecompressionBombError:
        return f"{path} (more than {MAX_PIXELS:,} pixels)"
    except (OSError, SyntaxError, ValueError) as error:
        return f"{path} ({first_line(error)})"
    return Photo(hashlib.sha256(image.tobytes()).digest()[:16], path, image.shape)


def _inspect_classes(listing: Listing) -> dict[str, list[Photo]]:
    photos = {
        photo.path: photo for photo in inspect([p for paths in listing.values() for p in paths])
    }
    return {name: [photos[p] for p in paths if p in photos] for name, paths in listing.items()}


def visible(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in _CLUTTER
    )


def _list_splits(root: Path) -> list[Listing]:
    if (root / "val" / "val_annotations.txt").is_file():
        return _list_tiny_imagenet(root)
    folders = {path.name.lower(): path for path in visible(root) if path.is_dir()}
    train = folders.get("train")
    if train is None or not any(path.is_dir() for path in visible(train)):
        return [_list_classes(root)]  # a folder of pictures of trains is a class
    if others := sorted(folders.keys() - {"train", *_TEST_FOLDERS}):
        raise InputError(
            f"{root} holds a train folder with subfolders, and also {first_few(others)}. Keep "
            "only train and test there or, if train is a class, move its images up into it."
        )
    # An unlabelled test folder often lies beside a labelled validation folder.
    tests = [folders[name] for name in _TEST_FOLDERS if name in folders]
    labelled = [test for test in tests if any(path.is_dir() for path in visible(test))]
    return [_list_classes(folder) for folder in (train, *labelled[:1])]


def _list_classes(folder: Path) -> Listing:
    listing: Listing = {}
    entries = visible(folder)
    for path in entries:
        if path.is_dir():
            listing.setdefault(normalize(path.name), []).extend(find_files(path))
    loose = [p.name for p in entries if p.is_file() and p.suffix.lower() in _IMAGE_SUFFIXES]
    if loose or not listing:
        found = f"images outside any class: {first_few(loose, 3)}" if loose else "no class folders"
        raise InputError(
            f"{folder} has {found}. Put each image in a subfolder named for its class."
        )
    return dict(sorted(listing.items()))


def _list_tiny_imagenet(root: Path) -> list[Listing]:
    """Its validation images share one folder, and a table gives their classes."""
    validation: Listing = {}
    table = root / "val" / "val_annotations.txt"
    for line in filter(str.strip, table.read_text(encoding="utf-8-sig").splitlines()):
        file, *fields = line.split()
        if not fields:
            raise InputError(f"{table} gives no class for {file}. Unpack the data set afresh.")
        validation.setdefault(fields[0], []).append(str(root / "val" / "images" / file))
    return [_list_classes(root / "train"), validation]
