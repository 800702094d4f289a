"""Paths that users give."""

import os
import re
from pathlib import Path

from .errors import InputError


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "kcl"


def local_path(path: str | os.PathLike, what: str) -> Path:
    """Remote stores have none of the atomic renames, locks and cheap seeks that we rely on."""
    if remote := re.match(r"[A-Za-z][\w+.-]+://", os.fspath(path)):
        raise InputError(
            f"{what} cannot be a {remote[0]} path. Use a local or mounted folder and copy it there."
        )
    return Path(path).expanduser()
