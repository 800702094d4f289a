"""What one correction costs, beside one plain ridge fit of the same rows.

    python -m benchmarks.instant_correction [ROWS [CLASSES]]

A correction is a relabel, its save and the next prediction. A row is its class's pattern with
noise. Among video frames, each class drifts from one such row to another.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

from benchmarks.photo_features import as_images, learner_of_features

WIDTH = 384


def seconds(work: Callable[[int], object]) -> float:
    times = []
    for turn in range(7):
        start = time.perf_counter()
        work(turn)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def ridge_fit(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    rows = features.astype(np.float64)
    targets = np.eye(labels.max() + 1)[labels]
    return np.linalg.solve(rows.T @ rows + np.eye(WIDTH), rows.T @ targets)


def correction_seconds(features: np.ndarray, labels: np.ndarray) -> float:
    images = as_images(features)
    learner = learner_of_features()
    learner.learn((images, labels))
    with tempfile.TemporaryDirectory() as folder:
        learner.save(folder)

        def correct(turn: int) -> None:
            learner.relabel(images[turn : turn + 1], str(labels[turn] + 1))
            learner.save(folder)
            learner.predict(images[:1])

        return seconds(correct)


def main(rows: int = 100_000, classes: int = 100) -> None:
    random = np.random.default_rng(0)
    labels = np.arange(rows) % classes
    patterns, first, last = random.standard_normal((3, classes, WIDTH), np.float32)
    noise = random.standard_normal((rows, WIDTH), np.float32)
    photos = patterns[labels] + 2 * noise
    moments = np.linspace(0, 1, rows, dtype=np.float32)[:, None]
    frames = patterns[labels] + 2 * (first[labels] * (1 - moments) + last[labels] * moments)
    print(f"A plain ridge fit: {seconds(lambda _: ridge_fit(photos, labels)):.2f} s", flush=True)
    print(f"A correction among photos: {correction_seconds(photos, labels):.2f} s", flush=True)
    print(f"Among video frames: {correction_seconds(frames + noise / 20, labels):.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
