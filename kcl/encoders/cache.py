"""A frozen backbone's features on disk, under a digest of each image's pixels."""

import contextlib
import logging
import sqlite3
import weakref
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from kcl.errors import Failure, first_line
from kcl.pipelines.paths import cache_home
from kcl.pipelines.streams.digests import digests

_MOST_BYTES = 2**34  # of the shared caches, of which the one in use may take half


def shared_cache(name: str) -> "FeatureCache":
    """The cache that this user's runs share, for a backbone and a way to compute it."""
    path = _folder() / f"{name}.sqlite"
    _make_room(beside=path)
    return FeatureCache(path)


def _make_room(beside: Path) -> None:
    """Deletes the other caches that were opened least recently, down to half of the limit."""
    with contextlib.suppress(OSError):
        if beside.exists():
            beside.touch()
        others = sorted(
            {*_folder().glob("*.sqlite")} - {beside}, key=lambda path: path.stat().st_mtime
        )
        while sum(path.stat().st_size for path in others) > _MOST_BYTES / 2:
            others.pop(0).unlink()


def erase_from_shared_caches(short_digests: np.ndarray) -> None:
    """Erases the features of these images and of all made from them, for every backbone."""
    beginnings = short_digests.astype("<u8").view("V8").tolist()
    for path in sorted(_folder().glob("*.sqlite")):
        FeatureCache(path).erase(beginnings)


def _folder() -> Path:
    return cache_home() / "features"


def _keys(images: np.ndarray) -> list[bytes]:
    return list(digests(images).tolist())


def _checksum(key: bytes, feature: bytes) -> int:
    """SQLite reads the missing end of a file as zeros, and reports nothing."""
    return zlib.crc32(key + feature)


def _stacked(features: dict[bytes, bytes], keys: list[bytes]) -> np.ndarray:
    return np.stack([np.frombuffer(features[key], np.float32) for key in keys])


class FeatureCache:
    """SQLite's transactions make it safe against kills and parallel workers.

    Without a path it lies in a temporary file, which goes with it.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None

    def announce(self) -> None:
        megabytes = 0.0
        with contextlib.suppress(OSError):  # a new file, or one that the cache will do without
            megabytes = self._path.stat().st_size / 1e6 if self._path else 0.0
        logging.getLogger("kcl").info(
            f"Features are cached in {self._path}, which holds {megabytes:.1f} MB. "
            "--feature_cache=false turns it off."
        )

    def features(
        self,
        images: np.ndarray,
        embed: Callable[[np.ndarray], np.ndarray],
        made_from: Callable[[int], list[bytes]] | None = None,
    ) -> np.ndarray:
        """`embed(images)`, which is called on those that have not come before.

        `made_from` gives the digests of what a row was made from, by which `erase` finds it too.
        """
        keys = _keys(images)
        found = self._look_up(keys)
        missing = {key: row for row, key in enumerate(keys) if key not in found}
        if not missing:
            return _stacked(found, keys)
        fresh = dict(zip(missing, map(bytes, embed(images[[*missing.values()]])), strict=True))
        rows = [(key, feature, _checksum(key, feature)) for key, feature in fresh.items()]
        origins = []
        if made_from and self._path:
            origins = [(each, key) for key, row in missing.items() for each in made_from(row)]

        def insert(database: sqlite3.Connection) -> None:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
            database.executemany("INSERT OR IGNORE INTO origins VALUES (?, ?)", origins)

        if not self._is_full():
            self._transact(insert)
        return _stacked(found | fresh, keys)

    def _is_full(self) -> bool:
        with contextlib.suppress(OSError):
            return self._path is not None and self._path.stat().st_size >= _MOST_BYTES / 2
        return False

    def held(self, digests: np.ndarray) -> np.ndarray | None:
        """The features of the images with these digests, or None unless it holds them all."""
        keys = digests.tolist()
        found = self._look_up(keys)
        return _stacked(found, keys) if keys and found.keys() == {*keys} else None

    def _look_up(self, keys: list[bytes]) -> dict[bytes, bytes]:
        """A damaged row counts as missing."""
        query = f"SELECT * FROM features WHERE key IN ({','.join('?' * len(keys))})"
        rows = self._transact(lambda database: database.execute(query, keys).fetchall())
        return {
            key: feature
            for key, feature, checksum in rows
            if isinstance(feature, bytes) and checksum == _checksum(key, feature)
        }

    def erase(self, beginnings: Iterable[bytes]) -> None:
        """Overwrites the features whose digest, or whose original's, has such a beginning."""
        spans = [{"first": start, "last": start.ljust(16, b"\xff")} for start in beginnings]
        made_from = "FROM origins WHERE original BETWEEN :first AND :last"

        def delete(database: sqlite3.Connection) -> None:
            database.execute("PRAGMA secure_delete = ON")
            for statement in (
                "DELETE FROM features WHERE key BETWEEN :first AND :last",
                f"DELETE FROM features WHERE key IN (SELECT key {made_from})",
                f"DELETE {made_from}",
            ):
                database.executemany(statement, spans)

        try:
            with self._connection() as database:
                delete(database)
        except (sqlite3.Error, OSError) as error:
            raise Failure(
                f"Cannot erase the images' features from the cache {self._path} "
                f"({first_line(error)}), so nothing was changed. Delete that file, and try again."
            ) from error

    def _transact(self, work: Callable[[sqlite3.Connection], Any]) -> Any:
        try:
            with self._connection() as database:
                return work(database)
        except (sqlite3.Error, OSError) as error:
            if self._path is None:
                raise Failure(
                    f"Cannot keep features in a temporary file ({first_line(error)}). "
                    "Free some space, or set TMPDIR."
                ) from error
            logging.getLogger("kcl").warning(
                f"Going on without the cache {self._path} ({first_line(error)}). Delete or mend it."
            )
            self._path = self._database = None
            return self._transact(work)

    def _connection(self) -> sqlite3.Connection:
        if self._database is None:
            if self._path:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self._path or "", timeout=600, check_same_thread=False)
            weakref.finalize(self, database.close)
            database.execute(
                "CREATE TABLE IF NOT EXISTS features "
                "(key BLOB PRIMARY KEY, feature BLOB, checksum INTEGER)"
            )
            database.execute(
                "CREATE TABLE IF NOT EXISTS origins "
                "(original BLOB, key BLOB, PRIMARY KEY (original, key)) WITHOUT ROWID"
            )
            self._database = database
        return self._database
