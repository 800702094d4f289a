"""Files that people give in place of the ones that they mean."""

import re
from pathlib import Path

import filetype

_ARCHIVES = {"zip", "tar", "gz", "bz2", "xz", "7z", "rar", "zst"}
LFS_POINTER = "a Git LFS pointer, and not the file itself; run git lfs pull"


def is_lfs_pointer(path: str | Path) -> bool:
    with Path(path).open("rb") as file:
        return file.read(100).startswith(b"version https://git-lfs")


def kind_of_text(content: bytes) -> str | None:
    """Names the text that clients send in place of an image's bytes."""
    start = content[:200].lstrip()
    if re.fullmatch(rb"(data:[\w/+.-]*;base64,)?[\w+/=\s-]{40,}", start):
        return "Base64 text"
    return "JSON" if re.match(rb'[{\[]\s*["{\[]', start) else None


def what_it_is(path: Path, may_be_zip: bool = False) -> str | None:
    """Words for a message, if this file was given as a data set and is surely none."""
    if is_lfs_pointer(path):
        return LFS_POINTER
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):  # text can begin as other formats do
        return "a workbook or an archive under another name" if _is_zip(path) else None
    kind = filetype.guess(path)
    if kind is None or (may_be_zip and _is_zip(path)):
        return None
    if kind.extension in _ARCHIVES:
        return "an archive; unpack it, and give its folder"
    return "a single image, which has no label" if kind.mime.startswith("image/") else None


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"
