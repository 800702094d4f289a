"""Times kcl's ImageNet training input on a folder of photos: input_kcl.py FOLDER"""

import sys
from collections.abc import Callable
from pathlib import Path

from rounds import answer

from kcl.backend.startup import import_tensorflow_quietly
from kcl.train import read_experiment

import_tensorflow_quietly()

from kcl.engine.devices import set_threads  # noqa: E402
from kcl.pipelines.datasets.loading import load  # noqa: E402
from kcl.pipelines.images.image_format import FormatRequest  # noqa: E402
from kcl.pipelines.streams.task_stream import TaskStream  # noqa: E402


def training_input(folder: Path) -> Callable[[], int]:
    """A function that makes one pass."""
    set_threads(read_experiment(["--preset=imagenet_t10_napa"])[0])
    source = load(folder, FormatRequest((224, 224))).train
    stream = TaskStream(source, 0, 0, 64, augmentation="imagenet")
    return lambda: sum(1 for _ in stream.stacked_batches())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    answer(training_input(folder), len(list(folder.glob("*/*"))))
