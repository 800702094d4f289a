"""What a long-lived process keeps for good: python -m benchmarks.memory_growth [UPDATES] [CASE...]

It counts what glibc has allocated and not freed, since Python's own counts miss TensorFlow's.
oneDNN is on, as in the commands, and batches differ in size, since it keeps code for each shape.
"""

import ctypes
import gc
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib import resources

import numpy as np

import kcl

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
    images, labels = _SAMPLE["x_train"], _SAMPLE["y_train"] % 2
    for number, size in enumerate(np.random.default_rng(0).integers(20, 60, count)):
        rows = slice(20 * number, 20 * number + size)
        yield images[rows], labels[rows]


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
    from kcl.engine.callbacks.run_callback import RunCallback  # which loads TensorFlow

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
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    for name in sys.argv[2:] or CASES:
        used = list(CASES[name](int(sys.argv[1]) if sys.argv[1:] else 200))
        growth = (f"{used[-1] - used[n - 1]:.1f} MB from number {n}" for n in (5, len(used) // 2))
        print(f"{name}, up to number {len(used)}: {'; '.join(growth)}", flush=True)
