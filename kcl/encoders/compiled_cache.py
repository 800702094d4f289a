"""Compiled backbones on disk, so that only the first process compiles one.

The cache is a convenience. A file that is damaged counts as missing, and one that cannot be
written is left out.
"""

import contextlib
import hashlib
import os
import zipfile
from pathlib import Path

from kcl.backend import openvino_runtime
from kcl.backend.machine import visible_gpus
from kcl.errors import Failure
from kcl.pipelines.paths import cache_home
from kcl.store.atomic import atomic_file

_MOST_BYTES = 2**31
_MOST_FILES = 1000


def read(name: str) -> bytes | None:
    path = _path(name)
    try:
        with zipfile.ZipFile(path) as archive:  # it has a checksum
            content = archive.read("content")
    except Exception:  # damage shows as many kinds
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content


def write(content: bytes, name: str) -> None:
    path = _path(name)
    with contextlib.suppress(Failure, OSError):
        # Only its owner may read it, since the model may be a private one.
        with atomic_file(path, mode=0o600) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("content", content)
        _drop_the_least_recently_used(path)


def note_file(digest: str, name: str) -> None:
    """Records the name under which the backbone file with this digest is compiled."""
    write(name.encode(), _name_of_note(digest))


def compiled_file(digest: str) -> bytes | None:
    """Returns the compiled form of the backbone file with this digest, if one is noted."""
    name = read(_name_of_note(digest)) if openvino_runtime.is_installed() else None
    return name and read(name.decode())


def _name_of_note(digest: str) -> str:
    """Includes the GPUs, since a note also says that TensorFlow could use none of them."""
    return " ".join([digest, openvino_runtime.target(), *visible_gpus()])


def _path(name: str) -> Path:
    return cache_home() / "compiled" / f"{hashlib.sha256(name.encode()).hexdigest()[:24]}.zip"


def _drop_the_least_recently_used(newest: Path) -> None:
    files = {path: path.stat() for path in newest.parent.glob("*.zip")}
    total = 0
    for rank, path in enumerate(sorted(files, key=lambda path: -files[path].st_mtime_ns)):
        total += files[path].st_size
        if path != newest and (total > _MOST_BYTES or rank >= _MOST_FILES):
            path.unlink(missing_ok=True)
