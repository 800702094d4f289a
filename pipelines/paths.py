"""Paths that users give."""

import functools
import os
import re
import tempfile
from pathlib import Path

from kcl.errors import InputError

_LONGEST_NAME = 255  # of a file, in bytes, on common file systems


def cache_home() -> Path:
    folder = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")  # noqa: PTH111
    is_homeless = folder.startswith("~")
    return Path(_temporary_cache().name if is_homeless else folder, "kcl")


@functools.cache
def _temporary_cache() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def local_path(path: str | os.PathLike, what: str) -> Path:
    """Remote stores have none of the atomic renames, locks and cheap seeks that we rely on."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f"{what} must be a path. Received {path!r:.60}.")
    text = os.fspath(path)
    if len(text) > 4095 or ";base64," in text or max(map(len, text.split(os.sep))) > _LONGEST_NAME:  # noqa: PTH206
        raise InputError(
            f"{what} is {text:.30}..., which is too long for a path or is Base64. Give a path, or "
            "the decoded bytes."
        )
    remote = re.match(r"[A-Za-z][\w+.-]+://", os.fspath(path))
    if remote:
        raise InputError(
            f"{what} cannot be a {remote[0]} path. Use a local or mounted folder and copy it there."
        )
    return Path(os.path.expanduser(path))  # noqa: PTH111 (it never raises)


def absolute(path: str | os.PathLike[str]) -> str:
    """Makes a path hold in another working directory. Links stay as they are."""
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (Path is far slower)


def names_a_path(name: str) -> bool:
    """And so no data set of tensorflow-datasets."""
    written_as_one = (
        name.startswith((".", "/", "~")) or "\\" in name or name.endswith((".npz", ".csv", ".xlsx"))
    )
    return written_as_one or os.path.exists(name)  # noqa: PTH110 (it never raises)
