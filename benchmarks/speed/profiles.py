"""Where kcl's time goes.

    profiles.py process [flags of kcl.train]
    profiles.py step [flags of kcl.train]
    profiles.py input|learn|predict FOLDER

A part's time leaves out the other parts that run within it.
"""

import collections
import contextlib
import functools
import io
import pkgutil
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

PRESET = "hf://timm/resnet18.a1_in1k"
PREDICTIONS, STEPS = 100, 10
PARTS = {
    "process": {
        "kcl.experiments.run:Run.__init__": "loading the data, building the model",
        "kcl.engine.steps:StepRunner.__call__": "steps, with their compiling",
        "tensorflow.python.framework.func_graph:func_graph_from_py_func": "tracing",
        "kcl.engine.teaching:Engine._train": "building pipelines, waiting for batches",
        "kcl.experiments.scoring:Scoring.after_task": "evaluation",
        "kcl.engine.callbacks.tensorboard:TensorBoard.on_train_batch_end": "TensorBoard",
        "kcl.engine.callbacks.tensorboard:TensorBoard.on_task_end": "TensorBoard",
        "kcl.engine.callbacks.checkpointing:Checkpointing._save": "saving",
        "kcl.learner.learner:Learner.save": "saving",
    },
    "learn": {
        "kcl.encoders.spec:EncoderSpec.of": "loading the backbone",
        "kcl.encoders.spec:EncoderSpec.build": "wrapping the backbone",
        "kcl.pipelines.datasets.loading:load": "decoding and resizing",
        "kcl.encoders.frozen_pass:FrozenPass._open": "finding the compiled backbone",
        "kcl.encoders.encoder:Encoder._embed_array": "the backbone",
        "kcl.learner.fits.fit:Fit.finish": "the classifier",
        "kcl.learner.scoring.assessment:Assessment.of": "its scores",
    },
    "predict": {
        "kcl.prediction.reading:ImageReading.source": "decoding",
        "kcl.pipelines.images.image_format:ImageFormat.conform": "resizing",
        "kcl.encoders.encoder:Encoder._embed_array": "the backbone",
    },
}


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._parts, self._since = ["the rest"], time.perf_counter()

    def lap(self) -> None:
        self.seconds[self._parts[-1]] += (now := time.perf_counter()) - self._since
        self._since = now

    @contextlib.contextmanager
    def part(self, title: str) -> Iterator[None]:
        self.lap()
        self._parts.append(title)
        try:
            yield
        finally:
            self.lap()
            self._parts.pop()

    def watch(self, titles: dict[str, str]) -> None:
        for target, title in titles.items():
            owner, name = re.split(r"[.:](?=\w+$)", target)
            holder = pkgutil.resolve_name(owner)
            setattr(holder, name, self._timed(getattr(holder, name), title))

    def _timed(self, function: Callable, title: str) -> Callable:
        @functools.wraps(function)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            waited_for = threading.current_thread() is threading.main_thread()
            with self.part(title) if waited_for else contextlib.nullcontext():
                return function(*arguments, **keywords)

        return timed


def show(title: str, seconds: dict[str, float], unit: float = 1.0) -> None:
    total = sum(seconds.values())
    print(f"\n{title}: {total / unit:.3g}")
    for name, own in collections.Counter(seconds).most_common(12):
        print(f"  {name:42}{own / unit:8.3g}{own / total:6.0%}", flush=True)


def process(*flags: str) -> None:
    sys.argv[0], watch = "kcl", Stopwatch()  # a command imports less than a library does
    with watch.part("imports"):
        from kcl import train
        from kcl.backend import startup

        startup.import_tensorflow_quietly()
        watch.watch(PARTS["process"])
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        train.main([*flags, f"--run_dir={folder}"])
    watch.lap()
    show(f"kcl.train {' '.join(flags)}, in seconds", watch.seconds)


def step(*flags: str) -> None:
    """Of the second task, on one thread, by TensorFlow's profiler."""
    from with_kcl import run_before  # isort: skip (it sets TensorFlow up)

    import tensorflow as tf
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    run = run_before(2, [*flags, "--threads=1", "--parallel_ops=1", "--steps_per_call=1"])
    run.method.begin_task(stream := run.stream(run.stages[1]))
    batches = next(iter(stream.stacked_batches()))
    run.runner(batches, True)
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder, tf.profiler.experimental.ProfilerOptions(3)):
            for _ in range(STEPS):
                run.runner(batches, True)
        planes = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes()).planes
    seconds: dict[str, float] = collections.defaultdict(float)
    for plane in planes:
        for event in (event for line in plane.lines for event in line.events):
            if kind := re.search(r"[^:]:(\w+)$", plane.event_metadata[event.metadata_id].name):
                is_product = re.search("Conv2D|MatMul", kind[1])
                seconds["convolutions and matrix products" if is_product else kind[1]] += (
                    event.duration_ps / 1e12
                )
    show(f"A step of {' '.join(flags)}, in milliseconds", seconds, STEPS / 1000)


def training_input(folder: str) -> None:
    """Idle cores would mean that the readers wait for Python's lock, or for each other."""
    import input_kcl

    from kcl.backend.machine import usable_cores

    one_pass = input_kcl.training_input(Path(folder))
    one_pass()
    began, worked = time.perf_counter(), time.process_time()
    one_pass()
    available = (time.perf_counter() - began) * usable_cores()
    busy = time.process_time() - worked
    photos = len(list(Path(folder).glob("*/*")))
    seconds = {"busy": busy, "idle": available - busy}
    show("The training input, in core milliseconds a photo", seconds, photos / 1000)


def on_photos(work: str, folder: str) -> None:
    from kcl.backend.startup import import_tensorflow_quietly

    import_tensorflow_quietly()
    import keras_hub  # noqa: F401 (not timed, as in compare.py)

    from kcl import Learner

    photos = sorted(Path(folder).glob("*/*"))
    if work == "predict":
        (learner := Learner.create(PRESET)).learn(folder)
        learner.predict(photos[0])
        photos = (photos * PREDICTIONS)[:PREDICTIONS]
    (watch := Stopwatch()).watch(PARTS[work])
    if work == "predict":
        for photo in photos:
            learner.predict(photo)
    else:
        Learner.create(PRESET).learn(folder)
    watch.lap()
    show(f"{work}, in milliseconds a photo", watch.seconds, len(photos) / 1000)


if __name__ == "__main__":
    work, *rest = sys.argv[1:]
    kinds = {"process": process, "step": step, "input": training_input}
    kinds.get(work, functools.partial(on_photos, work))(*rest)
