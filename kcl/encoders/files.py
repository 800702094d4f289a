"""Keras models in files, and copies that are made by way of one."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import h5py
import keras

from kcl.backend.keras_internals import all_layers, sublayers
from kcl.backend.startup import check_keras
from kcl.backend.tracing import lock_of
from kcl.errors import InputError, first_line
from kcl.pipelines.mistaken_files import LFS_POINTER, is_lfs_pointer

CustomObjects = dict[str, Any] | None
_RESAVE = "Load it in the program that made it, and save it from Keras 3 as a .keras file."


def load_model(path: Path, custom_objects: CustomObjects, what: str | None = None) -> keras.Model:
    check_keras()
    path = path.expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the path of a .keras or .h5 file.")
    if (
        path.suffix == ".pb"
        or any(path.glob("saved_model.pb"))
        or any(path.glob("*/saved_model.pb"))
    ):
        raise InputError(f"{path} is a SavedModel, whose layers Keras 3 cannot read.\n{_RESAVE}")
    if path.suffix == ".keras" and path.is_file() and h5py.is_hdf5(path):
        raise InputError(f"{path} does not load. {_advice(path)}")  # Keras would say "not found"
    try:
        model = keras.saving.load_model(path, custom_objects, compile=False, safe_mode=True)
        _restore_position_embeddings(model, path)
    except Exception as error:  # a layer's own code may raise anything
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        message = f"{what or path} does not load ({first_line(cause)}).\n{_advice(path)}"
        raise InputError(message) from error
    _freeze_inner_layers(model)
    return model


def _freeze_inner_layers(model: keras.Model) -> None:
    """Keras loads a frozen layer, such as an attention, with its inner layers trainable."""
    for layer in all_layers(model):
        if not (layer.trainable or isinstance(layer, keras.Model)):
            for inner in sublayers(layer):
                inner.trainable = False


def _restore_position_embeddings(model: keras.Model, path: Path) -> None:
    """keras-hub's DINOv2 saves those that it trained, but loads a resampled copy of them."""
    resampling = [
        layer for layer in all_layers(model) if hasattr(layer, "interpolated_position_embeddings")
    ]
    if not resampling:
        return
    for layer in resampling:
        layer.load_own_variables = functools.partial(keras.Layer.load_own_variables, layer)
    model.load_weights(path)
    for layer in resampling:
        del layer.load_own_variables


def _advice(path: Path) -> str:
    own_layers = (
        "Name your own layers in custom_objects, or register them in a module and give "
        "--import_module."
    )
    if path.is_file() and is_lfs_pointer(path):
        return f"It is {LFS_POINTER}."
    if not (path.is_file() and h5py.is_hdf5(path)):
        return f"It must be a whole .keras or .h5 model without Lambda layers. {own_layers}"
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            return "It holds weights alone. Load them into their model, and pass that."
        version = str(file.attrs.get("keras_version", "")).lstrip("b'")
    if path.suffix == ".keras":
        return "It is an HDF5 file that is named .keras. Rename it to end in .h5."
    if version.startswith("2"):
        return f"Keras 2 wrote it. {_RESAVE} {own_layers}"
    return f"Its name must end in .h5, and it may hold no Lambda layer. {own_layers}"


def save_model(model: keras.Model, path: Path) -> None:
    with lock_of(model):
        model.save(path)


def round_trip(model: keras.Model, custom_objects: CustomObjects) -> keras.Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        try:
            save_model(model, path)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"The backbone cannot be saved ({first_line(error)}). Give its layers get_config()."
            ) from error
        return load_model(path, custom_objects, "A saved copy of the backbone")
