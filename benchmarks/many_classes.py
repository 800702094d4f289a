"""Size and time of save, load, export and predict for a learner of 1,000 classes.

    python benchmarks/many_classes.py [METHOD]

The classes are noise, two images each, at 32 pixels. Image size does not change what is stored,
and at this size prediction shows the cost of the head rather than that of the backbone.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import kcl
from benchmarks.flowers import BACKBONE, RESIZING


def timed(name: str, action: Callable[[], object], folder: Path | None = None) -> None:
    start = time.perf_counter()
    action()
    seconds = time.perf_counter() - start
    size = sum(file.stat().st_size for file in folder.rglob("*")) if folder else 0
    print(f"{name:24}{seconds:6.2f} s" + (f"{size / 1e6:8.1f} MB" if folder else ""))


def main() -> None:
    images = np.random.default_rng(0).integers(0, 256, (2000, 32, 32, 3), np.uint8)
    learner = kcl.Learner.create(BACKBONE, *sys.argv[1:], image_size=32, **RESIZING)
    learner.learn((images, np.arange(2000) // 2))
    with tempfile.TemporaryDirectory() as name:
        saved, exported = Path(name, "saved"), Path(name, "exported")
        timed("save", lambda: learner.save(saved), saved)
        timed("load", lambda: kcl.Learner.load(saved))
        timed("export", lambda: learner.export(exported), exported)
    learner.predict(images[:100])
    timed("predict 100 images", lambda: learner.predict(images[:100]))


if __name__ == "__main__":
    main()
