"""What a small change and its save cost a learner that knows many images.

    python -m benchmarks.large_catalogue ROWS CLASSES

One process teaches the learner and saves it. Another loads it, and times each change of 100 images
three times. An image is its class's pattern with noise, and one dense layer gives 384 features.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import keras
import numpy as np

import kcl

SHAPE = (12, 12, 3)
CHANGED = 100


def images(count: int, classes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    patterns = np.random.default_rng(0).integers(0, 64, (classes, *SHAPE), np.uint8)
    random = np.random.default_rng([1, seed])
    labels = random.permutation(max(count, classes))[:count] % classes
    pixels = random.integers(0, 192, (count, *SHAPE), np.uint8)
    pixels += patterns[labels]
    return pixels, labels


def peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB at its peak"


def teach(folder: str, rows: int, classes: int) -> None:
    dense = keras.layers.Dense(384, kernel_initializer=keras.initializers.Orthogonal(seed=0))
    backbone = keras.Sequential([keras.Input(SHAPE), keras.layers.Flatten(), dense])
    learner = kcl.Learner.create(backbone, input_range=(-1, 1))
    data = images(rows, classes, seed=0)
    start = time.perf_counter()
    learner.learn(data)
    learner.save(folder)
    print(f"learn all and save: {time.perf_counter() - start:.1f} s, {peak()}", flush=True)


def change(folder: str, classes: int) -> None:
    start = time.perf_counter()
    learner = kcl.Learner.load(folder)
    print(f"load: {time.perf_counter() - start:.1f} s")
    examples = learner.examples()
    chosen = np.random.default_rng(2).choice(len(examples), (6, CHANGED), replace=False)
    batches = [[examples[row] for row in rows] for rows in chosen]
    del examples
    changes: dict[str, Callable[[int], object]] = {
        "add": lambda turn: learner.learn(images(CHANGED, classes, seed=1 + turn)),
        "relabel": lambda turn: learner.relabel(batches[turn], str(turn)),
        "unlearn": lambda turn: learner.unlearn(batches[3 + turn]),
    }
    for name, make in changes.items():
        seconds = []
        for turn in range(3):
            start = time.perf_counter()
            make(turn)
            learner.save(folder)
            seconds.append(time.perf_counter() - start)
        print(f"{name} and save: {statistics.median(seconds):.1f} s", flush=True)
    print(peak())


def main() -> None:
    rows, classes = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        for work, arguments in ((teach, (folder, rows, classes)), (change, (folder, classes))):
            process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(process.exitcode)


if __name__ == "__main__":
    main()
