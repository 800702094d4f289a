"""Which files of a folder belong to which split and class."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from kcl.errors import InputError, first_few
from kcl.pipelines.datasets.names import normalize
from kcl.pipelines.datasets.rows import (
    HELD_OUT_WORDS,
    SPLIT_WORD,
    Listing,
    Row,
    Splits,
    grouped,
    split_named,
)
from kcl.pipelines.limits import check_limit
from kcl.pipelines.paths import local_path

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
# Some loaders need unlabelled images to lie in one subfolder.
NO_CLASS = {"unknown", "unlabeled", "unlabelled", "images", "all", "data", "test"}
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".heic", ".heif"),
    # These cannot be read, and must not be passed over as if they were notes.
    *(".jxl", ".dcm", ".dicom", ".nii", ".fits", ".exr", ".hdr", ".svg", ".psd"),
    *(".tga", ".pcx", ".qoi", ".sgi", ".dds", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf"),
}


def named_as_image(path: str | Path) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def visible(folder: Path) -> list[Path]:
    """In order, without hidden files, clutter and links that lead back up the tree."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    shown = (
        p for p in entries if not p.name.startswith((".", "~$")) and p.name.lower() not in _CLUTTER
    )
    return [path for path in shown if not _leads_up(path)]


def _leads_up(path: Path) -> bool:
    if not (path.is_symlink() and path.is_dir()):
        return False
    target = path.resolve()
    way_down = Path(os.path.abspath(path)).parents  # noqa: PTH100
    return any(above.resolve().is_relative_to(target) for above in way_down)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def find_files(folder: Path) -> Iterator[str]:
    """Every visible file at any depth, in order. A broken link counts as one."""
    for path in visible(folder):
        if path.is_dir():
            yield from find_files(path)
        elif path.is_file() or not path.exists():
            yield str(path)


def files_at(given: str | os.PathLike) -> Iterator[str]:
    """A file itself, or those of a folder."""
    path = local_path(given, "An image")
    if not path.exists():
        raise InputError(f"{path} does not exist. Give image files or folders.")
    return find_files(path) if path.is_dir() else iter([str(path)])


class _Split(NamedTuple):
    """A folder with a split's word in its name."""

    path: Path
    word: str
    rest: str  # of its name
    classes: frozenset[str]

    def pairs_with(self, other: "_Split") -> bool:
        """`freight_train` and `test_tube` do not."""
        return self.rest == other.rest or bool(self.classes & other.classes)


def _as_split(path: Path) -> _Split | None:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.name).lower()
    match = SPLIT_WORD.search(name)
    if match is None:
        return None
    rest = re.sub(r"[\W_]", "", name[: match.start()] + name[match.end() :])
    classes = frozenset(each.name for each in subfolders(path))
    return _Split(path, "train" if "train" in match[1] else match[1], rest, classes)


def list_splits(root: Path, known: Collection[str] = ()) -> Splits:
    """The split train, and then any test and validation. `known` names are surely classes."""
    if (root / "val" / "val_annotations.txt").is_file():
        return _list_tiny_imagenet(root)
    folders = subfolders(root)
    splits = [split for split in map(_as_split, folders) if split]
    paired = [a for a in splits if any(a.word != b.word and a.pairs_with(b) for b in splits)]
    trains = [s for s in splits if s.word == "train" and s.classes and (s in paired or not s.rest)]
    if not trains:  # a folder of pictures of trains is a class
        if paired and (len(paired) == len(folders) or any(split.classes for split in paired)):
            raise InputError(
                f"{root} holds {first_few([split.path.name for split in paired])}, which look like "
                "splits and not classes. Put class folders in a train folder, or name one split."
            )
        return _splits_within_classes(root, folders) or {"train": _list_classes(root, known)}
    tests = [split for split in splits if split.word != "train"]
    used = {split.path for split in (trains[0], *tests)}
    others = [path.name for path in folders if path not in used]
    if others:
        raise InputError(
            f"{root} holds {trains[0].path.name} with subfolders, and also {first_few(others)}. "
            "Keep only one training and one test folder there or, if it is a class, move its "
            "images up into it."
        )
    found = {"train": _list_classes(trains[0].path, known)}
    classes = {*known, *found["train"]}
    for test in sorted(tests, key=lambda split: HELD_OUT_WORDS.index(split.word)):
        name = str(split_named(test.word))
        is_labelled = any(each in classes or each.lower() not in NO_CLASS for each in test.classes)
        if not found.get(name):
            found[name] = _list_classes(test.path, classes) if is_labelled else {}
    return found


def _splits_within_classes(root: Path, classes: list[Path]) -> Splits | None:
    """As in cat/train and cat/test. A class's other images are for training."""
    check_limit("classes", len(classes))
    inner = (each for folder in classes for each in subfolders(folder))
    splits = {path: split_named(path.name) for path in inner if SPLIT_WORD.match(path.name.lower())}
    kinds = set(splits.values())
    if "train" not in kinds or len(kinds) < 2:
        return None
    if len(classes) == 1 and any(subfolders(path) for path in splits):
        return None  # an unpacked archive, whose splits hold the classes
    _refuse_loose_images(root)
    rows = []
    for folder in classes:
        for entry in visible(folder):
            files = find_files(entry) if entry.is_dir() else [str(entry)]
            rows += [
                Row(file, normalize(folder.name), splits.get(entry) or "train") for file in files
            ]
    return {"train": {}} | grouped(rows)


def _refuse_loose_images(folder: Path) -> None:
    loose = [path.name for path in visible(folder) if path.is_file() and named_as_image(path)]
    if loose or not subfolders(folder):
        found = f"images outside any class: {first_few(loose, 3)}" if loose else "no class folders"
        raise InputError(
            f"{folder} has {found}. Put each image in a subfolder named for its class."
        )


def _list_classes(folder: Path, known: Collection[str]) -> Listing:
    _refuse_loose_images(folder)
    folders = subfolders(folder)
    check_limit("classes", len(folders))
    listing: Listing = {}
    for path in folders:
        listing.setdefault(normalize(path.name), []).extend(find_files(path))
    if len(folders) == 1 and normalize(folders[0].name) not in known:
        _refuse_wrapper(folders[0], *listing.values())
    return dict(sorted(listing.items()))


def _refuse_wrapper(folder: Path, files: list[str]) -> None:
    """An archive unpacks into one folder, which looks just like one class with nested images."""
    nested = [Path(file).parent != folder for file in files if named_as_image(file)]
    if 2 * sum(nested) > len(nested) or (not nested and subfolders(folder)):
        raise InputError(
            f"{folder} is the only folder there, and its images lie in subfolders. If those are "
            "the classes or splits, name that folder. If it is one class, move its images up."
        )


def _list_tiny_imagenet(root: Path) -> Splits:
    """Its validation images share one folder, and a table gives their classes."""
    validation: Listing = {}
    table = root / "val" / "val_annotations.txt"
    for line in filter(str.strip, table.read_text(encoding="utf-8-sig").splitlines()):
        file, *fields = line.split()
        if not fields:
            raise InputError(f"{table} gives no class for {file}. Unpack the data set afresh.")
        validation.setdefault(fields[0], []).append(str(root / "val" / "images" / file))
    return {"train": _list_classes(root / "train", validation), "validation": validation}
