"""What this process may use of the machine."""

import functools
import os
import shutil
import subprocess
from pathlib import Path


@functools.cache
def usable_cores() -> int:
    """Within its affinity and a container's quota."""
    import joblib  # not above, since --help must be instant

    return int(joblib.cpu_count())


def reading_threads() -> int:
    """More than there are cores, since some are always waiting for Python's lock."""
    return min(16, 2 * usable_cores())


def accelerators() -> int:
    """The GPUs or TPU cores that TensorFlow sees."""
    import tensorflow as tf  # not above, since a sweep counts cores without it

    return sum(len(tf.config.list_logical_devices(kind)) for kind in ("GPU", "TPU"))


def cpu_info() -> str:
    """Linux's description of the processor. Other systems give an empty one."""
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


@functools.cache
def has_avx512() -> bool:
    """As far as oneDNN may use it."""
    return not os.environ.get("ONEDNN_MAX_CPU_ISA") and "avx512vl" in cpu_info()


def visible_gpus() -> list[str]:
    """Found without TensorFlow, which may be unable to use them, or not be loaded."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        names = os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
        return [name for name in names if not name.startswith("-")]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if listed.returncode else listed.stdout.split()
