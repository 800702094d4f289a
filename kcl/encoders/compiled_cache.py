"""Compiled backbones on disk, so that only the first process compiles one.

The cache is a convenience. A file that is damaged counts as missing, and one that cannot be
written is left out.
"""

import contextlib
import hashlib
import os
import tempfile
import zipfile
from pathlib import Path

from kcl.pipelines.paths import cache_home

_MOST_BYTES = 2**31
_MOST_FILES = 1000


def read(*key: str) -> bytes | None:
    path = _path(key)
    try:
        with zipfile.ZipFile(path) as archive:  # it has a checksum
            content = archive.read("content")
    except Exception:  # damage shows as many kinds
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content


def write(content: bytes, *key: str) -> None:
    """Several processes may write one file at once."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Only its owner can read a temporary file, which suits a private model's weights.
        descriptor, name = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as archive:
                archive.writestr("content", content)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
        _drop_the_least_recently_used(path)


def _path(key: tuple[str, ...]) -> Path:
    name = hashlib.sha256(" ".join(key).encode()).hexdigest()[:24]
    return cache_home() / "compiled" / f"{name}.zip"


def _drop_the_least_recently_used(newest: Path) -> None:
    files = {path: path.stat() for path in newest.parent.iterdir()}
    total = 0
    for rank, path in enumerate(sorted(files, key=lambda path: -files[path].st_mtime_ns)):
        total += files[path].st_size
        if path != newest and (total > _MOST_BYTES or rank >= _MOST_FILES):
            path.unlink(missing_ok=True)
