"""The software and hardware that a result was measured with."""

import contextlib
import importlib
import os
import platform
import re
from typing import Any

from kcl.backend.machine import cpu_info


def versions() -> dict[str, str]:
    libraries = ("kcl", "keras", "tensorflow", "numpy")
    found = {name: importlib.import_module(name).__version__ for name in libraries}
    return found | {"python": platform.python_version()}


def unmet_requirements() -> list[str]:
    """Another installation can replace a library that kcl's own had settled."""
    import importlib.metadata  # not above, since --help must be instant

    from packaging.requirements import Requirement

    problems = []
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # a clone on the path
        for wanted in map(Requirement, importlib.metadata.requires("keras-continual") or ()):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # as tensorflow-tpu
                found = importlib.metadata.version(wanted.name)
                if not (wanted.marker or wanted.specifier.contains(found, prereleases=True)):
                    problems.append(f"{wanted.name} is {found}. Run pip install '{wanted}'.")
    return problems


def gpu_names() -> list[str]:
    import tensorflow as tf  # not above, since a sweep chooses threads without it

    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return [details.get("device_name", "unknown") for details in gpus]


def hardware() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", cpu_info())
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": model[1] if model else platform.processor(),
        "cores": os.cpu_count(),
        "gpus": gpu_names(),
    }
