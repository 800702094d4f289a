"""The software and hardware that a result was measured with."""

import importlib
import os
import platform
import re
from pathlib import Path
from typing import Any

from kcl.options.experiment import NetworkOptions


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_by_rule(network: NetworkOptions) -> tuple[int, int]:
    """Threads for one operation, and operations at once."""
    if network.backbone == "mlp":  # its operations are too short to be worth sharing out
        return 1, 1
    cores = usable_cores()
    if network.freeze_backbone or cores == 1:  # a forward pass is one chain
        return cores, 1
    # The teacher can run beside the student, and a layer's two gradients beside each other.
    return cores // 2, 2


def versions() -> dict[str, str]:
    libraries = ("kcl", "keras", "tensorflow", "numpy")
    found = {name: importlib.import_module(name).__version__ for name in libraries}
    return found | {"python": platform.python_version()}


def hardware() -> dict[str, Any]:
    import tensorflow as tf  # not above, since a sweep counts cores without it

    cpu_info = Path("/proc/cpuinfo")
    model = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": model[1] if model else platform.processor(),
        "cores": os.cpu_count(),
        "gpus": [details.get("device_name", "unknown") for details in gpus],
    }
