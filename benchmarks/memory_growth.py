"""What a long-lived process keeps for good: python -m benchmarks.memory_growth [UPDATES] [CASE...]

It counts what glibc has allocated and not freed, since Python's own counts miss TensorFlow's.
"""

import ctypes
import gc
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib import resources

import numpy as np

import kcl
from kcl.callbacks.base import RunCallback

_SAMPLE = dict(np.load(str(resources.files("kcl.pipelines") / "data/mnist_sample.npz")))
_SMALL = {"backbone": "mlp", "width": 16, "image_size": 8}


def megabytes_in_use() -> float:
    class HeapFigures(ctypes.Structure):  # struct mallinfo2
        _fields_ = (("sizes", ctypes.c_size_t * 10),)

    figures_now = ctypes.CDLL(None).mallinfo2
    figures_now.restype = HeapFigures
    gc.collect()
    sizes = figures_now().sizes
    return (sizes[4] + sizes[7]) / 1e6  # mapped, and on the heap


def batches(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start in range(0, 20 * count, 20):
        yield _SAMPLE["x_train"][start : start + 20], _SAMPLE["y_train"][start : start + 20] % 2


def updates(count: int, **options: object) -> Iterator[float]:
    learner = kcl.Learner.create(**_SMALL, **options)
    for batch in batches(count):
        learner.learn(batch)
        learner.predict(batch[0])
        yield megabytes_in_use()


def reloads(count: int) -> Iterator[float]:
    with tempfile.TemporaryDirectory() as folder:
        first = kcl.Learner.create(**_SMALL, method="er", min_steps=0, epochs=1)
        first.learn((_SAMPLE["x_test"][:20], _SAMPLE["y_test"][:20] % 2))
        first.save(folder)
        for batch in batches(count):
            kcl.Learner.load(folder).learn(batch)
            yield megabytes_in_use()


def tasks(count: int) -> list[float]:
    used: list[float] = []

    class Measure(RunCallback):
        def on_task_end(self, *_: object) -> None:
            used.append(megabytes_in_use())

    count = max(count // 4, 8)
    images, labels = _SAMPLE["x_train"][: 100 * count], np.arange(100 * count) // 50
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/data.npz"
        np.savez(path, x_train=images, y_train=labels, x_test=images[::5], y_test=labels[::5])
        stream = {"dataset": path, "tasks": count, "run_dir": f"{folder}/run"}
        kcl.run(method="er", callbacks=[Measure()], verbose=False, **_SMALL, **stream)
    return used


CASES: dict[str, Callable] = {
    "ridge": lambda count: updates(count, freeze_backbone=True),
    "ccl_fp_plus": lambda count: updates(count, min_steps=0, epochs=1, buffer_policy="reservoir"),
    "reloads": reloads,
    "tasks": tasks,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        used = list(CASES[name](int(sys.argv[1]) if sys.argv[1:] else 200))
        print(f"{name}: {used[-1] - used[4]:.1f} MB from number 5 to {len(used)}", flush=True)
