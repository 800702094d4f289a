"""Image classification sets of tensorflow-datasets, decoded once into a cache."""

import contextlib
import hashlib
import inspect
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from kcl.errors import InputError, did_you_mean, first_line
from kcl.pipelines.datasets.spool import Spool, write_spool
from kcl.pipelines.paths import cache_home, local_path

HELD_OUT_SPLITS = ("test", "validation")  # the first that has labels is scored


def spool_tfds(
    name: str, data_dir: str | None, held_out: tuple[str, ...]
) -> tuple[dict[str, Spool], list[str]]:
    """The spools of the training split and of one other, and the class names.

    A warm cache needs no TFDS import.
    """
    given = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    root = local_path(given, "--data_dir" if data_dir else "TFDS_DATA_DIR").resolve()
    cache = cache_home() / hashlib.sha256(f"1 {root} {name} {held_out}".encode()).hexdigest()[:16]
    cache.mkdir(parents=True, exist_ok=True)
    manifest_path = cache / "manifest.json"
    with FileLock(cache / "lock"):
        if not _is_current(manifest_path):
            manifest_path.unlink(missing_ok=True)
            manifest_path.write_text(json.dumps(_fill(cache, name, root, held_out)))
        manifest = json.loads(manifest_path.read_text())
        spools = {}
        for split in manifest["splits"]:
            with np.load(cache / f"{split}.npz") as index:
                spools[split] = Spool((cache / f"{split}.bin").open("rb"), dict(index))
    return spools, manifest["class_names"]


def _stamps(paths: list[Path]) -> dict[str, list[int]]:
    return {str(path): [path.stat().st_size, path.stat().st_mtime_ns] for path in paths}


def _is_current(manifest_path: Path) -> bool:
    """Whether TFDS's files and the cache's are as they were when the cache was filled."""
    with contextlib.suppress(OSError, ValueError):
        stamps = json.loads(manifest_path.read_text())["stamps"]
        return bool(_stamps([*map(Path, stamps)]) == stamps)
    return False


def _fill(cache: Path, name: str, root: Path, held_out: tuple[str, ...]) -> dict[str, Any]:
    import tensorflow as tf

    builder = _prepared_builder(name, root)
    image_key, label_key = _keys(builder)
    if "train" not in builder.info.splits:
        raise InputError(f"The data set {name} has no train split. Choose one that has.")
    files = [path for path in Path(builder.data_dir).iterdir() if path.is_file()]
    try:
        labelled = (split for split in held_out if _has_labels(builder, split, label_key))
        splits = ["train", *itertools.islice(labelled, 1)]
        for split in splits:
            data = cache / f"{split}.bin"
            index = cache / f"{split}.npz"
            data.unlink(missing_ok=True)  # another run may have the old file mapped
            with data.open("wb") as file:
                arrays = write_spool(_examples(builder, split, image_key, label_key), file)
            np.savez(index, **arrays)
            files += [data, index]
    except tf.errors.OpError as error:
        raise InputError(
            f"The data set {name} is damaged ({type(error).__name__}). "
            f"Delete {builder.data_dir} and run again to download it, or copy it there afresh."
        ) from error
    names = builder.info.features[label_key].names
    return {"splits": splits, "class_names": names, "stamps": _stamps(files)}


def _has_labels(builder: Any, split: str, label_key: str) -> bool:
    """A competition's test split, such as ImageNet's, has -1 in their place."""
    examples = builder.as_dataset(split).take(1) if split in builder.info.splits else []
    return any(example[label_key] >= 0 for example in examples)


def _prepared_builder(name: str, root: Path) -> Any:
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name, data_dir=root)
    except (tfds.core.DatasetNotFoundError, ValueError, TypeError) as error:
        known = ["mnist_sample", *tfds.list_builders(with_community_datasets=False)]
        raise InputError(
            f"Unknown data set {name!r}.{did_you_mean(name, known)} "
            "Give a tensorflow-datasets name, mnist_sample, a folder or an .npz file."
        ) from error
    _keys(builder)  # before a download of the wrong kind of data
    if not builder.is_prepared():
        try:
            builder.download_and_prepare()
        except Exception as error:  # each data set's own download code raises what it likes
            if builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
                raise InputError(
                    f"The data set {name} is not in {root} ({first_line(error)}).\n"
                    f"Download it by hand, with {root / 'downloads/manual'} as manual_dir:\n"
                    + inspect.cleandoc(builder.MANUAL_DOWNLOAD_INSTRUCTIONS)
                ) from error
            raise InputError(
                f"The data set {name} is not in {root} and could not be downloaded "
                f"({first_line(error)}).\nCopy a prepared {name} folder there, or point "
                "--data_dir at one; --dataset=mnist_sample needs no download."
            ) from error
    return builder


def _keys(builder: Any) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    features = builder.info.features
    for keys in (builder.info.supervised_keys or [], ["image", "label"]):
        kinds = [features[key] for key in keys if isinstance(key, str) and key in features]
        if list(map(type, kinds)) == [tfds.features.Image, tfds.features.ClassLabel]:
            return keys[0], keys[1]
    raise InputError(f"{builder.name} is not an image classification data set. Choose one that is.")


def _examples(builder: Any, split: str, image_key: str, label_key: str) -> Iterator[tuple]:
    import tensorflow_datasets as tfds

    # Photographs of mixed sizes stay encoded: decoded, ImageNet would take 700 GB.
    mixed_sizes = None in builder.info.features[image_key].shape
    dataset = builder.as_dataset(
        split,
        decoders={image_key: tfds.decode.SkipDecoding()} if mixed_sizes else None,
        read_config=tfds.ReadConfig(try_autocache=False, override_buffer_size=2**20),
    )
    pairs = dataset.map(lambda example: (example[image_key], example[label_key]))
    for images, labels in pairs.batch(64).as_numpy_iterator():
        yield from zip(images, labels, strict=True)
