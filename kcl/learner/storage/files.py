"""A snapshot as the files of a version, and back."""

import functools
import json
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
from kcl.learner.catalogue.rows import Page, Rows
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.kinds import fit_of
from kcl.learner.fits.model import Model
from kcl.learner.snapshot import Snapshot
from kcl.learner.storage.described import classes_of
from kcl.methods.variables import Arrays
from kcl.options.registry import Entry
from kcl.prediction.calibration import Calibration
from kcl.store import migrations
from kcl.store.atomic import Damaged, blaming
from kcl.store.description import FORMAT_VERSION, Description
from kcl.store.versions import BACKBONE, STATE, Version, page_name

_STORED_BY_NAME = {f.name for f in fields(Snapshot)} & {f.name for f in fields(Description)}


class File(NamedTuple):
    holds: object | None  # what never changes, so that a later version can share the file
    write: Callable[[Path], None]


def description_of(snapshot: Snapshot) -> Description:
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
        pages=len(fit.catalogue.pages),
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
        files[page_name(number)] = File(page, functools.partial(_write_page, page))
    return files


def _write_state(fit: Fit, path: Path) -> None:
    arrays = fit.model.arrays_of(fit.model.variables())
    arrays |= fit.calibration.arrays("calibration")
    arrays |= fit.inherited_calibration.arrays("inherited_calibration")
    arrays |= fit.novelty.arrays() if fit.novelty else {}
    _write_arrays(path, arrays)


def _write_page(page: Page, path: Path) -> None:
    columns = vars(page.rows) | {"paths": np.bytes_(json.dumps(page.rows.paths.tolist()))}
    _write_arrays(path, columns | {"mantissas": page.mantissas, "exponents": page.exponents})


def _write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError("An array of objects would be pickled.")
    np.savez(path, **arrays)


def read_snapshot(version: Version, entry: Entry, custom_objects: CustomObjects = None) -> Snapshot:
    stored = version.description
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


def read_catalogue(version: Version, state_arrays: Arrays | None = None) -> Catalogue:
    stored = version.description
    if stored.format_version >= 3:
        pages = (_read_page(version, page_name(number)) for number in range(stored.pages))
        return Catalogue(pages, classes_of(stored))
    with blaming(version.path / STATE):
        bare, held_out, features = migrations.earlier_rows(state_arrays or version.arrays())
        views = 1 + bool(stored.options.get("mirror_images"))  # scores use only the first
        with_features = Catalogue.of(Rows.of(**held_out), [features[:, None].repeat(views, 1)])
        return (Catalogue.of(Rows.of(**bare)) + with_features).with_classes(classes_of(stored))


def _read_page(version: Version, name: str) -> Page:
    columns = version.arrays(name)
    with blaming(version.path / name):
        mantissas = columns.pop("mantissas")
        exponents = columns.pop("exponents")
        columns["paths"] = np.array(json.loads(columns["paths"].item()), object)
        return Page(Rows.of(**columns), mantissas, exponents)
