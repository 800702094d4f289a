"""Times kcl on a folder of photos.

photos_kcl.py input|learn|predict|backbone FOLDER
"""

import sys
from collections.abc import Callable
from pathlib import Path

from rounds import answer

from kcl.backend.startup import import_tensorflow_quietly
from kcl.train import read_experiment

import_tensorflow_quietly()

import keras_hub  # noqa: E402, F401 (timm's import is not timed either)
import tensorflow as tf  # noqa: E402

import kcl  # noqa: E402
from kcl.encoders.spec import EncoderSpec  # noqa: E402
from kcl.engine.devices import set_threads  # noqa: E402
from kcl.options.network import NetworkOptions  # noqa: E402
from kcl.pipelines.datasets.loading import load  # noqa: E402
from kcl.pipelines.images.image_format import FormatRequest  # noqa: E402
from kcl.pipelines.streams.task_stream import TaskStream  # noqa: E402

PRESET = "hf://timm/resnet18.a1_in1k"
PREDICTIONS = 20


def training_input(folder: Path) -> Callable[[], int]:
    """A function that makes one pass."""
    set_threads(read_experiment(["--preset=imagenet_t10_napa"])[0])
    source = load(folder, FormatRequest((224, 224))).train
    stream = TaskStream(source, 0, 0, 64, augmentation="imagenet")
    return lambda: sum(1 for _ in stream.stacked_batches())


def main(work: str, folder: Path) -> None:
    photos = sorted(folder.glob("*/*"))
    if work == "input":
        answer(training_input(folder), len(photos))
    elif work == "learn":
        answer(lambda: kcl.Learner.create(PRESET).learn(folder), len(photos))
    elif work == "predict":
        learner = kcl.Learner.create(PRESET)
        learner.learn(folder)
        answer(lambda: [learner.predict(photo) for photo in photos[:PREDICTIONS]], PREDICTIONS)
    else:
        network = tf.function(EncoderSpec.of(NetworkOptions(PRESET), None, None).network)
        pixels = tf.random.normal([1, 224, 224, 3])
        answer(lambda: [network(pixels).numpy() for _ in range(PREDICTIONS)], PREDICTIONS)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
