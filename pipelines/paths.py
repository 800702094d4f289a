"""Paths that users give."""

import os
import re
from pathlib import Path

from kcl.errors import InputError


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "kcl"


def local_path(path: str | os.PathLike, what: str) -> Path:
    """Remote stores have none of the atomic renames, locks and cheap seeks that we rely on."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f"{what} must be a path. Received {path!r:.60}.")
    remote = re.match(r"[A-Za-z][\w+.-]+://", os.fspath(path))
    if remote:
        raise InputError(
            f"{what} cannot be a {remote[0]} path. Use a local or mounted folder and copy it there."
        )
    return Path(path).expanduser()


def names_a_path(name: str) -> bool:
    """And so no data set of tensorflow-datasets."""
    written_as_one = (
        name.startswith((".", "/", "~")) or "\\" in name or name.endswith((".npz", ".csv", ".xlsx"))
    )
    return written_as_one or os.path.exists(name)  # noqa: PTH110 (it never raises)
