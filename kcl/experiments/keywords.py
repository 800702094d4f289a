"""From keyword arguments to an experiment's options, by the reader that the commands use."""

import logging
import os
from typing import Any

from kcl.encoders.spec import name_and_model
from kcl.engine.devices import set_threads
from kcl.errors import InputError
from kcl.experiments import from_flags
from kcl.options import flags
from kcl.options.experiment import OWN_TASKS, ExperimentOptions, Given
from kcl.options.registry import find_method, import_user_code


def read_keywords(keywords: dict[str, Any]) -> ExperimentOptions:
    values = {n: os.fspath(v) if isinstance(v, os.PathLike) else v for n, v in keywords.items()}
    files = [f"--{n}={v}" for n in ("preset", "flagfile") if (v := values.pop(n, None))]
    if values.get("onednn") is not None:
        raise InputError("TensorFlow reads onednn as it loads. Set TF_ENABLE_ONEDNN_OPTS before.")
    method = backbone = tasks = None
    if "method" in values:
        values["method"] = (method := find_method(values["method"])).name
    if "backbone" in values:
        values["backbone"], backbone = name_and_model(values["backbone"])
    if isinstance(values.get("dataset"), list | tuple):
        values["dataset"], tasks = OWN_TASKS, values["dataset"]
    given = Given(method, backbone, tasks, values.pop("custom_objects", None))
    experiment, notes = from_flags.read(
        [*flags.expand(files), flags.Passage(None, [], values)], given
    )
    for note in notes:
        logging.getLogger("kcl").info(note)
    for module in experiment.execution.import_module:
        import_user_code(module)
    if experiment.execution.threads or experiment.execution.parallel_ops:  # else the host's stay
        set_threads(experiment)
    return experiment
