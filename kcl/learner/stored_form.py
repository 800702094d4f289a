"""A learner's state as the files of a version, and back."""

import functools
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.encoders.encoder import Encoder
from kcl.encoders.files import CustomObjects, load_model, save_model
from kcl.encoders.frozen_pass import FrozenPass
from kcl.errors import InputError
from kcl.learner.calibration import Calibration
from kcl.learner.catalogue import Catalogue, Page, Rows
from kcl.learner.learner_state import LearnerState
from kcl.methods.variables import Arrays
from kcl.options.learner import Thresholds
from kcl.options.registry import Entry
from kcl.pipelines.images.image_format import ImageFormat
from kcl.store import migrations
from kcl.store.atomic import Damaged, blaming
from kcl.store.versions import BACKBONE, STATE, Version, page_name

_CALIBRATIONS = ("calibration", "inherited_calibration")


class File(NamedTuple):
    holds: object | None  # what never changes, so that a later version can share the file
    write: Callable[[Path], None]


def description_of(state: LearnerState) -> dict[str, Any]:
    return {
        "method": state.entry.name,
        "options": asdict(state.options),
        "seed": state.seed,
        "image_format": asdict(state.format),
        "frozen_backbone": state.method.image_encoder.frozen,
        "network": state.network,
        "classes": state.names,
        "former_names": state.former_names,
        "history": state.history,
        "sharpness": state.calibration.sharpness,
        "inherited_sharpness": state.inherited_calibration.sharpness,
        "thresholds": asdict(state.thresholds),
        "pixel_range": state.pixel_range,
        "keep_features": state.keep_features,
        "untraced": sorted(state.untraced),
        "pages": len(state.catalogue.pages),
        # For kcl info, which opens no other file.
        "image_counts": state.image_counts,
        "stored_images": len(state.memory or ()),
    }


def files_of(state: LearnerState) -> dict[str, File]:
    backbone = state.method.backbone
    files = {
        BACKBONE: File(backbone, functools.partial(save_model, backbone)),
        STATE: File(None, lambda path: np.savez(path, allow_pickle=False, **_arrays_of(state))),
    }
    for number, page in enumerate(state.catalogue.pages):
        files[page_name(number)] = File(page, functools.partial(_write_page, page))
    return files


def _arrays_of(state: LearnerState) -> Arrays:
    arrays = state.arrays_of(state.variables())
    for name in _CALIBRATIONS:
        calibration = getattr(state, name)
        arrays |= {f"{name}/scores": calibration.scores, f"{name}/hits": calibration.hits}
    return arrays if state.novelty is None else arrays | state.novelty.arrays()


def _write_page(page: Page, path: Path) -> None:
    columns = vars(page.rows) | {"paths": np.bytes_(json.dumps(page.rows.paths.tolist()))}
    np.savez(
        path, allow_pickle=False, mantissas=page.mantissas, exponents=page.exponents, **columns
    )


def _read_page(version: Version, name: str) -> Page:
    columns = version.arrays(name)
    with blaming(version.path / name):
        mantissas = columns.pop("mantissas")
        exponents = columns.pop("exponents")
        columns["paths"] = np.array(json.loads(columns["paths"].item()), object)
        return Page(Rows.of(**columns), mantissas, exponents)


def read_catalogue(version: Version, state_arrays: Arrays | None = None) -> Catalogue:
    stored = version.description()
    if stored["format_version"] >= 3:
        return Catalogue(_read_page(version, page_name(n)) for n in range(stored["pages"]))
    with blaming(version.path / STATE):
        bare, held_out, features = migrations.earlier_rows(state_arrays or version.arrays())
        views = 1 + bool(stored["options"].get("mirror_images"))  # scores use only the first
        with_features = Catalogue.of(Rows.of(**held_out), [features[:, None].repeat(views, 1)])
        return Catalogue.of(Rows.of(**bare)) + with_features


def read_state(
    version: Version, entry: Entry, custom_objects: CustomObjects = None
) -> LearnerState:
    stored = version.description()
    backbone = load_model(version.checked(BACKBONE), custom_objects)
    if stored["frozen_backbone"]:
        backbone.trainable = False
    format = read_format(version)
    with blaming(version.description_path):
        if format.shape != backbone.input_shape[1:]:
            raise ValueError("its image_format is not that of backbone.keras")
    arrays = version.arrays()
    file = stored.get("digests", {}).get(BACKBONE)
    encoder = Encoder(backbone, format, FrozenPass(backbone, format, file))
    state = state_around(encoder, version, entry, arrays)
    state.custom_objects = custom_objects
    state.catalogue = read_catalogue(version, arrays)
    return state


def read_format(version: Version) -> ImageFormat:
    with blaming(version.description_path):
        return ImageFormat(**version.description()["image_format"])


def state_around(encoder: Encoder, version: Version, entry: Entry, arrays: Arrays) -> LearnerState:
    """All of a version but its backbone and its catalogue."""
    stored = version.description()
    with blaming(version.description_path):
        try:
            options = entry.options(**migrations.method_options(stored["options"], entry))
            thresholds = Thresholds(**stored["thresholds"])
        except InputError as error:
            raise ValueError(error) from error
    state = LearnerState.build(
        entry,
        encoder,
        options,
        stored["classes"],
        seed=stored["seed"],
        tasks_begun=int(arrays.get("tasks_begun", 0)),
        untraced=frozenset(stored["untraced"]),
        former_names=stored["former_names"],
        history=stored["history"],
        network=stored["network"],
        keep_features=stored["keep_features"],
        pixel_range=stored["pixel_range"] and tuple(stored["pixel_range"]),
        thresholds=thresholds,
        loaded_events=len(stored["history"]),
    )
    path = version.path / STATE
    try:
        with blaming(path):
            _restore(state, stored, arrays)
    except InputError as error:
        raise Damaged(f"{path} does not go with learner.json. {error}") from error
    return state


def _restore(state: LearnerState, stored: dict[str, Any], arrays: Arrays) -> None:
    variables = state.variables()
    arrays = migrations.learner_arrays(
        arrays, stored["format_version"], state.entry.name, variables
    )
    state.assign(variables, arrays)
    state.novelty = Novelty.restored(arrays)
    for name, sharpness in zip(_CALIBRATIONS, ("sharpness", "inherited_sharpness"), strict=True):
        calibration = Calibration(
            stored[sharpness], arrays[f"{name}/scores"], arrays[f"{name}/hits"]
        )
        setattr(state, name, calibration)
