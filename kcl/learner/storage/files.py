"""A snapshot as the files of a version, and back."""

import functools
from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.encoders.encoder import Encoder
from kcl.encoders.files import CustomObjects, load_model, save_model
from kcl.encoders.frozen_pass import FrozenPass
from kcl.errors import InputError
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.kinds import fit_of
from kcl.learner.fits.model import Model
from kcl.learner.fits.random_layer import LayerSums
from kcl.learner.snapshot import Snapshot
from kcl.learner.storage.pages import read_catalogue, stored_origins, write_page
from kcl.methods.variables import Arrays
from kcl.options.registry import Entry
from kcl.prediction.calibration import Calibration
from kcl.store import migrations
from kcl.store.atomic import Damaged, blaming
from kcl.store.description import FORMAT_VERSION, LAYER_SUMS, Description
from kcl.store.versions import BACKBONE, STATE, Version, page_name

_STORED_BY_NAME = {f.name for f in fields(Snapshot)} & {f.name for f in fields(Description)}


class File(NamedTuple):
    holds: object | None  # what never changes, so that a later version can share the file
    write: Callable[[Path], None]


def description_of(snapshot: Snapshot, folder: Path) -> Description:
    """Describes a snapshot. The store fills in the revision and the digests."""
    fit = snapshot.fit
    model = snapshot.model
    return Description(
        format_version=FORMAT_VERSION,
        revision="",
        digests={},
        method=model.entry.name,
        options=asdict(model.options),
        seed=model.seed,
        image_format=model.format,
        frozen_backbone=model.encoder.frozen,
        classes=list(fit.classes.names),
        former_names=fit.classes.former,
        untraced=sorted(fit.classes.unrecorded),
        renames=list(fit.classes.renames),
        origins=stored_origins(snapshot.catalogue.origins, folder),
        pages=len(snapshot.catalogue.pages),
        sharpness=fit.calibration.sharpness,
        inherited_sharpness=fit.inherited_calibration.sharpness,
        image_counts=fit.image_counts,
        stored_images=len(model.memory or ()),
        **_named_fields(snapshot),
    )


def _named_fields(holder: Snapshot | Description) -> dict[str, Any]:
    return {name: getattr(holder, name) for name in _STORED_BY_NAME}


def files_of(snapshot: Snapshot) -> dict[str, File]:
    backbone = snapshot.model.method.backbone
    files = {
        BACKBONE: File(backbone, functools.partial(save_model, backbone)),
        STATE: File(None, functools.partial(_write_state, snapshot.fit)),
    }
    for number, page in enumerate(snapshot.catalogue.pages):
        files[page_name(number)] = File(page, functools.partial(write_page, page))
    if sums := snapshot.fit.layer_sums():
        files[LAYER_SUMS] = File(sums, functools.partial(_write_layer_sums, sums))
    return files


def _write_layer_sums(sums: LayerSums, path: Path) -> None:
    np.savez(path, allow_pickle=False, **sums.arrays())


def _write_state(fit: Fit, path: Path) -> None:
    arrays = fit.model.arrays_of(fit.model.variables())
    arrays |= fit.calibration.arrays("calibration")
    arrays |= fit.inherited_calibration.arrays("inherited_calibration")
    arrays |= fit.novelty.arrays() if fit.novelty else {}
    np.savez(path, allow_pickle=False, **arrays)


def read_snapshot(version: Version, entry: Entry, custom_objects: CustomObjects = None) -> Snapshot:
    stored = version.description
    entry.method_class()  # its module may hold the backbone's layers
    encoder = _read_encoder(version, custom_objects)
    arrays = version.arrays()
    with blaming(version.description_path):
        try:
            options = entry.options(**migrations.method_options(stored.options, entry))
        except InputError as error:
            raise ValueError(error) from error
    model = Model.build(
        entry,
        encoder,
        options,
        stored.classes,
        seed=stored.seed,
        tasks_begun=int(arrays.get("tasks_begun", 0)),
        custom_objects=custom_objects,
    )
    catalogue = read_catalogue(version, arrays)
    path = version.path / STATE
    try:
        with blaming(path):
            fit = _restored(model, catalogue, stored, arrays)
    except InputError as error:
        raise Damaged(f"{path} does not go with learner.json. {error}") from error
    if LAYER_SUMS in version.files():
        fit.memo.layer = LayerSums.restored(fit.catalogue, model.width, version.arrays(LAYER_SUMS))
    return Snapshot(fit=fit, loaded_events=len(stored.history), **_named_fields(stored))


def _read_encoder(version: Version, custom_objects: CustomObjects) -> Encoder:
    stored = version.description
    format = stored.image_format
    backbone = load_model(version.checked(BACKBONE), custom_objects)
    if stored.frozen_backbone:
        backbone.trainable = False
    with blaming(version.description_path):
        if format.shape != backbone.input_shape[1:]:
            raise ValueError(f"its image_format is not that of {BACKBONE}")
    return Encoder(backbone, format, FrozenPass(backbone, format, stored.digests.get(BACKBONE)))


def _restored(model: Model, catalogue: Catalogue, stored: Description, arrays: Arrays) -> Fit:
    variables = model.variables()
    arrays = migrations.learner_arrays(arrays, stored.format_version, model.entry.name, variables)
    model.assign(variables, arrays)
    return fit_of(
        model,
        catalogue,
        novelty=Novelty.restored(arrays),
        calibration=Calibration.restored(stored.sharpness, arrays, "calibration"),
        inherited_calibration=Calibration.restored(
            stored.inherited_sharpness, arrays, "inherited_calibration"
        ),
    )
