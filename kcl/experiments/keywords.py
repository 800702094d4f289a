"""From keyword arguments to an experiment's options, by the reader that the commands use."""

import logging
import os
from typing import Any

from kcl.encoders.spec import name_and_model
from kcl.engine.devices import set_threads
from kcl.errors import InputError
from kcl.experiments import from_flags
from kcl.options import flags
from kcl.options.data import OWN_TASKS
from kcl.options.experiment import ExperimentOptions, Given
from kcl.options.registry import find_method, import_user_code


def read_keywords(keywords: dict[str, Any]) -> ExperimentOptions:
    values = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in keywords.items()
    }
    files = {name: values.pop(name, None) for name in ("preset", "flagfile")}
    if values.get("onednn") is not None:
        raise InputError("TensorFlow reads onednn as it loads. Set TF_ENABLE_ONEDNN_OPTS before.")
    given = _take_objects(values)
    from_files = flags.expand([f"--{name}={path}" for name, path in files.items() if path])
    command_line = [*from_files, flags.Arguments(None, [], keywords=values)]
    experiment, notes = from_flags.read(command_line, given)
    for note in notes:
        logging.getLogger("kcl").info(note)
    for module in experiment.execution.import_module:
        import_user_code(module)
    if experiment.execution.threads or experiment.execution.parallel_ops:  # else the host's stay
        set_threads(experiment)
    return experiment


def _take_objects(values: dict[str, Any]) -> Given:
    """Leaves a name in place of each class, model or list of tasks among the values."""
    method = backbone = tasks = None
    if "method" in values:
        method = find_method(values["method"])
        values["method"] = method.name
    if "backbone" in values:
        values["backbone"], backbone = name_and_model(values["backbone"])
    if isinstance(values.get("dataset"), list | tuple):
        tasks = values["dataset"]
        values["dataset"] = OWN_TASKS
    custom_objects = values.pop("custom_objects", None)
    return Given(method=method, backbone=backbone, tasks=tasks, custom_objects=custom_objects)
