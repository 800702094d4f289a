"""The software and hardware that a result was measured with."""

import os
import platform
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import kcl


def versions() -> dict[str, str]:
    libraries = {"kcl": kcl, "keras": keras, "tensorflow": tf, "numpy": np}
    found = {name: library.__version__ for name, library in libraries.items()}
    return found | {"python": platform.python_version()}


def hardware() -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    model = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": model[1] if model else platform.processor(),
        "cores": os.cpu_count(),
        "gpus": [details.get("device_name", "unknown") for details in gpus],
    }
