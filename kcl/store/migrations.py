"""Bringing what an earlier kcl stored up to date, as it is read. The files stay as they are.

A value that a format lacks is written out below, so that a change of a default leaves it alone.
"""

import hashlib
import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kcl.errors import first_few
from kcl.options.data import DataOptions
from kcl.options.defaults import OPTIMIZERS, RATES, defaults_of
from kcl.options.experiment import ExperimentOptions, RunOptions
from kcl.options.fields import fields_of
from kcl.options.methods import ReplayOptions
from kcl.options.network import NetworkOptions
from kcl.options.registry import METHODS, Entry
from kcl.pipelines.paths import names_a_path

Arrays = dict[str, np.ndarray]

# For each option that came after a format, the value that does what that format's kcl did.
# A new option needs a line here, and no line may change.
OPTIONS_LACKING_IN_FORMAT: dict[int, dict[str, Any]] = {
    1: {
        "evaluate_every": None,
        "task_sizes": None,
        "class_order": None,
        "blur": 0.1,
        "imbalance": None,
        "shots": None,
        "final_relu": True,
        "interpolation": None,
        "pooling": None,
        "schedule": "steps",
        "warmup_steps": 0,
        "clip_norm": None,
        "backbone_rate_factor": 1.0,
        "classifier": "head",
        "weight_averaging": 0.0,
        "mask_absent_classes": False,
        "coding_init": "random",
        "adapter_rank": 0,
        "mirror_images": False,
    },
    2: {"path_column": None, "label_column": None, "images_dir": None, "store_every_epoch": False},
}
# The defaults that have changed since format 2, by method and option.
_FORMER_DEFAULTS = {
    ("pass", "prototype_weight"): 10.0,
    ("ewc", "consolidation_weight"): 1000.0,
    ("napa_vq", "prototype_weight"): 10.0,
    ("napa_vq", "coding_init"): "random",
}
_EXCEPTIONS_BY_METHOD: dict[str, dict[str, Any]] = {"fecam": {"classifier": "covariance"}}

_EARLIEST_IMAGE_FORMAT = {"interpolation": "bilinear", "central_share": None}
_EARLIEST_RUN = {
    "held_out_splits": ["validation", "test"],
    "antialias_positions": False,
    "natural_class_order": False,
    "code_digest_version": 1,
    "defaults_version": 1,
}
_EARLIEST_PROGRESS = {"passes": None}  # format 1 did not count them

_BESIDE_THE_METHOD = (
    *("tasks_begun", "attributes/", "memory/", "novelty/", "held_out/", "images/"),
    *("calibration/scores", "calibration/hits", "calibration/weights"),
    "inherited_calibration/",
)
_NUMBERED_BY_KERAS = r"variable(_\d+)?"
_STATISTICS = ("counts", "means", "scatter")


def run_description(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of a run.json, except that `run_settings` completes its settings."""
    image_format = _EARLIEST_IMAGE_FORMAT | stored.get("image_format", {})
    return _EARLIEST_RUN | stored | {"image_format": image_format}


def has_outdated_code_digest(description: dict[str, Any]) -> bool:
    """The first digests of a method in a script also covered kcl's own options, which change."""
    in_a_script = description["settings"]["method"].startswith("__main__:")
    return bool(in_a_script and description["code_digest_version"] == 1)


def run_settings(stored: dict[str, Any], entry: Entry | None = None) -> dict[str, Any]:
    """A run's settings. Give the `entry` of a user's method, since a file causes no import."""
    entry = entry or METHODS.get(stored["method"])
    common = [*fields_of(RunOptions), *fields_of(DataOptions), *fields_of(NetworkOptions)]
    settings = _completed(stored, common, stored["method"])
    return method_options(settings, entry) if entry else settings


def method_options(stored: dict[str, Any], entry: Entry) -> dict[str, Any]:
    """The stored options of a method. Those that a user's method declares are not completed."""
    names = list(fields_of(entry.options))
    if entry.name not in METHODS:
        names = [name for name in names if name in fields_of(ReplayOptions)]
    covered = "all" if stored.get("protocol") == "online" else "seen"  # as up to format 2
    return {"loss_classes": covered} | _completed(stored, names, entry.name)


def former_defaults(description: dict[str, Any], experiment: ExperimentOptions) -> dict[str, Any]:
    """Returns a run's settings that the same flags gave when it began, and may no longer give."""
    stored = description["settings"]
    if stored["method"] != experiment.method.name or description["defaults_version"] > 1:
        return {}
    former = _as_up_to_format_3(experiment)
    if "loss_classes" not in stored:
        of_format_2 = {
            name: value for (of, name), value in _FORMER_DEFAULTS.items() if of == stored["method"]
        }
        of_format_2["loss_classes"] = method_options(stored, experiment.method)["loss_classes"]
        former |= {n: value for n, value in of_format_2.items() if n not in experiment.chosen}
    completed = run_settings(stored, experiment.method)
    return {name: value for name, value in former.items() if completed[name] == value}


def _as_up_to_format_3(experiment: ExperimentOptions) -> dict[str, Any]:
    """A rate ignored the optimizer and the backbone then, and MNIST was known by a file's name."""
    dataset = experiment.data.dataset
    is_mnist = "mnist" in dataset.lower()
    if dataset != "mnist_sample" and names_a_path(dataset):
        is_mnist = bool(
            re.fullmatch(r"(fashion.?|[ekq])?mnist(_sample)?", Path(dataset.lower()).stem)
        )
    chosen = {name: value for name, value in experiment.chosen.items() if name not in OPTIMIZERS}
    values = defaults_of(experiment.method.options, chosen, [] if is_mnist else ["run_on_photos"])
    values |= {"backbone": "mlp" if is_mnist else "resnet18"} | dict(experiment.chosen)
    of_training = (*RATES, *OPTIMIZERS, "backbone_rate_factor", "loss_classes")
    return {name: values[name] for name in (*of_training, "augmentation", "backbone")}


def _completed(stored: dict[str, Any], names: Iterable[str], method: str) -> dict[str, Any]:
    earlier: dict[str, Any] = {}
    for lacking in OPTIONS_LACKING_IN_FORMAT.values():
        earlier |= lacking
    earlier |= _EXCEPTIONS_BY_METHOD.get(method, {})
    return stored | {name: earlier[name] for name in names if name in earlier.keys() - stored}


def learner_description(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of a learner.json, except that `method_options` completes its options."""
    known_ids = [label for label, name in enumerate(stored["classes"]) if name is not None]
    earliest: dict[str, Any] = {}
    if stored["format_version"] < 3:
        earliest = {
            "digests": {},
            "sharpness": None,
            "untraced": known_ids,
            "image_counts": None,
            "stored_images": None,
            "former_names": _former_names(stored),
            "inherited_sharpness": stored.get("sharpness"),
            "thresholds": {"false_alarms": 0.05, "precision": None},
            "pixel_range": None,
            "keep_features": True,
            "pages": 0,
        }
    completed = {
        "image_format": _EARLIEST_IMAGE_FORMAT | stored["image_format"],
        "network": _completed(stored["network"], fields_of(NetworkOptions), stored["method"]),
    }
    return earliest | stored | completed


def _former_names(stored: dict[str, Any]) -> dict[str, int]:
    """Earlier formats tell them only by their history, which is read backwards."""
    current = {name: label for label, name in enumerate(stored["classes"]) if name is not None}
    then = dict(current)
    former: dict[str, int] = {}
    for entry in reversed(stored["history"]):
        if entry["action"] == "forget":
            then.pop(entry["name"], None)
        elif entry["action"] in ("rename", "merge_classes"):
            label = (
                then.pop(entry["to"], None)
                if entry["action"] == "rename"
                else then.get(entry["to"])
            )
            then.pop(entry["name"], None)
            if label is not None:
                then[entry["name"]] = label
                former.setdefault(entry["name"], label)
    return {name: label for name, label in former.items() if name not in current}


def earlier_rows(arrays: Arrays) -> tuple[Arrays, Arrays, np.ndarray]:
    """What formats 1 and 2 knew of single images.

    Returns the columns of the rows without features, those of the held-out rows with features,
    and those features.
    """
    digests = arrays.get("images/digests", np.zeros(0, np.uint64))
    labels = arrays.get("images/labels", np.zeros(0, np.int32))
    learned = arrays.get("images/learned", np.zeros(0, bool))
    formative = arrays.get("images/formative", np.zeros(0, bool))

    features = arrays["held_out/features"]
    of_features = [hashlib.sha256(row.tobytes()).digest()[:8] for row in features]
    held = arrays.get("held_out/digests", np.zeros(len(features), np.uint64))
    held = np.where(held > 0, held, np.frombuffer(b"".join(of_features), "<u8"))
    names = arrays.get("held_out/names", np.full(len(features), ""))
    paths = [re.sub(r"(^image \d+)?, held out by update \d+$", "", name) or None for name in names]
    kept = _first_of_each(held) & ~np.isin(held, digests[learned])
    with_features = {
        "digests": held[kept],
        "labels": arrays["held_out/labels"][kept],
        "held_out": np.ones(kept.sum(), bool),
        "shaped_features": np.isin(held[kept], digests[formative]),
        "paths": np.array(paths, object)[kept],
    }

    # A learned image keeps an entry for each time that it was added to the sums.
    only_held = _first_of_each(digests) & ~np.isin(digests, np.append(digests[learned], held))
    bare = learned | only_held
    without_features = {
        "digests": digests[bare],
        "labels": labels[bare],
        "held_out": ~learned[bare],
        "shaped_features": formative[bare],
    }
    return without_features, with_features, features[kept]


def _first_of_each(values: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(values)), np.unique(values, return_index=True)[1])


def learner_arrays(
    arrays: Arrays, format_version: int, method: str, variables: Mapping[str, Any]
) -> Arrays:
    """The content of a learner's state.npz."""
    arrays = state_arrays(arrays, format_version, method, variables)
    if format_version < 3:
        for name in ("calibration", "inherited_calibration"):
            arrays[f"{name}/scores"] = np.zeros(0, np.float32)
            arrays[f"{name}/hits"] = np.zeros(0, bool)
        if "novelty/reference" in arrays:
            arrays["novelty/inherited"] = arrays["novelty/reference"]
    return arrays


def progress(stored: dict[str, Any]) -> dict[str, Any]:
    """The progress in a checkpoint's header."""
    return _EARLIEST_PROGRESS | stored


def is_method_state(name: str) -> bool:
    """Whether the array of this name is that of one of a method's variables."""
    return not name.startswith(_BESIDE_THE_METHOD)


def state_arrays(
    arrays: Arrays, format_version: int, method: str, variables: Mapping[str, Any]
) -> Arrays:
    """The arrays that the named method stored, under today's names for these variables."""
    if format_version < 2:
        arrays = _arrays_of_format_1(arrays, method, variables)
    if format_version < 3:
        arrays = _with_declared_names(arrays, variables)
        arrays = _without_unused_columns(arrays, method)
    return arrays


def _without_unused_columns(arrays: Arrays, method: str) -> Arrays:
    """Every memory of format 2 had logits and scores."""
    used = {"memory/logits": ("derpp", "fdr"), "memory/scores": ("gss",)}
    return {
        name: array
        for name, array in arrays.items()
        if method in used.get(name, (method,)) or (name in used and array.any())
    }


def _with_declared_names(arrays: Arrays, variables: Mapping[str, Any]) -> Arrays:
    """Format 2 numbered the arrays of a ridge readout and of an adapter."""
    new_names = {}
    for part, names_in_order in (("predictor", _readout_names), ("adapter", _adapter_names)):
        count = sum(bool(re.fullmatch(rf"{part}/\d+", name)) for name in arrays)
        for position, name in enumerate(names_in_order(count)):
            new_names[f"{part}/{position}"] = f"{part}/{name}"
    # A user's layer that has one of those attributes is still numbered.
    return {
        name if name in variables else new_names.get(name, name): array
        for name, array in arrays.items()
    }


def _readout_names(count: int) -> list[str]:
    statistics = [f"statistics/{name}" for name in _STATISTICS]
    if count == 5:  # ridge
        return ["kernel", "bias", *statistics]
    if count == 6:  # RanPAC
        return ["kernel", "bias", "projection", *statistics]
    heads = range((count - 6) // 5)  # AnaCP
    return [
        "kernel",
        "bias",
        *(f"projection{head}" for head in heads),
        "last_projection",
        *(f"to_targets{head}" for head in heads),
        *statistics,
        *(f"hidden_statistics{head}/{name}" for head in heads for name in _STATISTICS),
    ]


def _adapter_names(count: int) -> list[str]:
    return [f"{kind}{index}" for kind in ("down", "up") for index in range(count // 2)]


def _arrays_of_format_1(arrays: Arrays, method: str, variables: Mapping[str, Any]) -> Arrays:
    arrays = _with_memory_columns(_with_one_predictor(arrays), method)
    # It left out what a method held in a list or dict, and ignored what it had no use for.
    unsaved = [name for name in variables if "[" in name and name not in arrays]
    if unsaved:
        logging.getLogger("kcl").warning(
            f"An earlier kcl did not save {first_few(unsaved)}, which start from initial values."
        )
        arrays |= {name: np.array(variables[name].numpy()) for name in unsaved}
    return {
        name: array
        for name, array in arrays.items()
        if name in variables or not is_method_state(name)
    }


def _with_one_predictor(arrays: Arrays) -> Arrays:
    """Format 1 had a name for each kind of classifier, and kept Keras's numbers for weights."""
    parts = {}
    if "class_means/means" in arrays:
        parts = {"class_means": "predictor"}
    elif "covariances/whitenings" in arrays:
        parts = {"covariances": "predictor"}
    elif "head/whitenings" in arrays:
        parts = {"head": "predictor", "cosine_head": "head"}
    renamed: Arrays = {}
    for name, array in arrays.items():
        part, slash, weight = name.partition("/")
        if re.fullmatch(_NUMBERED_BY_KERAS, weight):
            weight = str(sum(other.startswith(f"{part}/") for other in renamed))
        if name == "class_means/means":
            weight = "sums"
        renamed[parts.get(part, part) + slash + weight] = array
    if "predictor/whitenings" in renamed:
        renamed["predictor/shrunk_by"] = np.zeros((), np.float32)  # not known
    return renamed


def _with_memory_columns(arrays: Arrays, method: str) -> Arrays:
    """Format 1 had one table of notes, for GSS's scores or other methods' logits."""
    if "memory/labels" not in arrays:
        return arrays
    empty = np.zeros((len(arrays["memory/labels"]), 0), np.float32)
    notes = arrays.pop("memory/notes", empty)
    logits, scores = (empty, notes) if method == "gss" else (notes, empty)
    return arrays | {"memory/logits": logits, "memory/scores": scores.sum(axis=1)}
