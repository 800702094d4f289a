"""Checks that this machine, under the chosen strategy and precision, trains as one CPU does."""

import tempfile
import time
import timeit
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import keras
import matplotlib
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image

from kcl.backend.machine import accelerators
from kcl.engine.callbacks.run_callback import Logs, RunCallback
from kcl.engine.devices import connect, set_threads, with_strategy
from kcl.engine.phases import phase_streams
from kcl.errors import Diverged, first_line
from kcl.experiments.run import Run
from kcl.options.defaults import Circumstances
from kcl.options.experiment import ExperimentOptions, Given
from kcl.pipelines.images.sample_photos import write_sample_photos
from kcl.store.checkpoints import Checkpoints

# Two tasks of three steps. Adam, or a higher rate, would magnify rounding.
_SHORT_RUN = {
    "dataset": "mnist_sample",
    "classes": 4,
    "tasks": 2,
    "protocol": "online",
    "train_images_per_task": 48,
    "test_images_per_task": 16,
    "batch_size": 16,
    "backbone": "model.keras",
    "input_range": (0.0, 1.0),
    "steps_per_call": 1,
    "optimizer": "sgd",
    "learning_rate": 0.003,
}
_METHODS: dict[str, dict[str, Any]] = {
    "ccl_fp_plus": {},
    "napa_vq": {"base_coding_learning_rate": 0.02, "coding_learning_rate": 0.02},
}
_STEP_TO_RESUME_FROM = 4
_ON_PHOTOS = {"method": "finetune", "tasks": 1, "image_size": 224, "augmentation": "imagenet"}
_SAMPLE_PHOTO = "sample_data/grace_hopper.jpg"  # which comes with Matplotlib
_PHOTOS = 320
_ADVICE = "Try --precision=float32, --tf32=false, --xla=false and --strategy=single to find why."


class Finding(NamedTuple):
    passed: bool
    text: str


class Checkup:
    """`flags` are the precision and the execution options."""

    def __init__(self, flags: dict[str, Any]) -> None:
        self._flags = flags
        experiment = _experiment({"method": "ccl_fp_plus"} | _SHORT_RUN | flags)
        set_threads(experiment)
        self.cluster = connect(with_strategy(experiment))
        execution = self._run("ccl_fp_plus", flags).description["execution"]
        shown = "strategy", "xla", "deterministic", "tf32", "onednn", "threads", "parallel_ops"
        self.settings = {"precision": experiment.run.precision} | {n: execution[n] for n in shown}
        short_products = self.cluster.name == "tpu" or (accelerators() and execution["tf32"])
        # As a share of how far the weights have moved. A wrong sum over replicas gives 1 or more.
        self._tolerance = 0.25 if short_products or experiment.run.precision != "float32" else 0.01
        self._repeats = execution["deterministic"] or not accelerators()

    def findings(self) -> Iterator[Finding]:
        for title, check in {
            "ccl_fp_plus": lambda: self._against_one_cpu("ccl_fp_plus"),
            "napa_vq": lambda: self._against_one_cpu("napa_vq"),
            "Resuming": self._resuming,
            "Photos of 224 pixels": self._rates,
        }.items():
            try:
                passed, text = check()
            except (tf.errors.OpError, Diverged) as error:
                passed = False
                text = f"{first_line(error)}."
            yield Finding(passed, f"{title}: {text}" + ("" if passed else f" {_ADVICE}"))

    def _run(self, method: str, flags: dict[str, Any]) -> Run:
        return Run(
            _experiment(
                _METHODS[method] | {"method": method} | _SHORT_RUN | flags, _small_network()
            )
        )

    def _against_one_cpu(self, method: str) -> Finding:
        run = self._run(method, self._flags)
        with tf.device("CPU"):
            plain = self._run(method, {"strategy": "single", "xla": False})
            plain.runner.static_shapes = run.runner.static_shapes  # to skip the same batches
            expected = _movement(plain)
        share = _relative_difference(_movement(run), expected)
        return Finding(
            share <= self._tolerance,
            f"six steps differ from one CPU's by {share:.2%}, of {self._tolerance:.0%} allowed.",
        )

    def _resuming(self) -> Finding:
        unbroken, resumed = (self._run("ccl_fp_plus", self._flags) for _ in range(2))
        with tempfile.TemporaryDirectory() as folder:
            checkpoints = Checkpoints(Path(folder))
            expected = _movement(unbroken, _SaveOnce(checkpoints))
            share = _relative_difference(_movement(resumed, start=checkpoints), expected)
        if share == 0:
            return Finding(True, "it ends with the unbroken run's weights, bit for bit.")
        hint = "" if self._repeats else " On a GPU, --deterministic should make it exact."
        return Finding(
            not self._repeats and share <= self._tolerance,
            f"it differs from the unbroken run by {share:.2%}.{hint}",
        )

    def _rates(self) -> Finding:
        batch_size, epochs = (64, 20) if accelerators() else (8, 3)
        with tempfile.TemporaryDirectory() as folder:
            with Image.open(Path(matplotlib.get_data_path(), _SAMPLE_PHOTO)) as photo:
                write_sample_photos(Path(folder), _PHOTOS, [photo])
            photos = {"dataset": folder}
            sizes = {"batch_size": batch_size, "validation_fraction": 0.2, "steps_per_call": 1}
            run = Run(_experiment(_ON_PHOTOS | photos | sizes | self._flags))
            stream = next(phase_streams(run.method, run.stream(run.stages[0]), run.progress))
            batches = iter(replace(stream, epochs=epochs, new_rates={}).stacked_batches())
            first = next(batches)
            start = time.perf_counter()
            reading = sum(1 for _ in batches) * batch_size / (time.perf_counter() - start)
        seconds = timeit.repeat(lambda: run.runner(first, True), repeat=4, number=1)
        training = batch_size / min(seconds)  # the first call also traces and compiles
        verdict = "" if reading >= training else " The step would wait: use more CPU cores."
        return Finding(
            True,
            f"the input gives {reading:,.0f} a second, and ResNet-18 learns from "
            f"{training:,.0f} in batches of {batch_size}.{verdict}",
        )


class _SaveOnce(RunCallback):
    def __init__(self, checkpoints: Checkpoints) -> None:
        super().__init__()
        self._checkpoints = checkpoints

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if self.run.progress.total_steps == _STEP_TO_RESUME_FROM:
            self._checkpoints.save(self.run.checkpoint())


def _experiment(values: dict[str, Any], backbone: keras.Model | None = None) -> ExperimentOptions:
    return ExperimentOptions.from_values(values, Given(backbone=backbone), Circumstances())


def _small_network() -> keras.Model:
    """The layers of a ResNet, which itself would take most of the minute to trace."""
    network = keras.Sequential([keras.Input((28, 28, 1))])
    for seed in range(2):
        kernel = keras.initializers.GlorotUniform(seed)
        network.add(layers.Conv2D(16, 3, 2, use_bias=False, kernel_initializer=kernel))
        network.add(layers.BatchNormalization(momentum=0.9))
        network.add(layers.ReLU())
    return network


def _movement(run: Run, *callbacks: RunCallback, start: Checkpoints | None = None) -> np.ndarray:
    """What training adds to the backbone's trainable weights."""

    def weights() -> np.ndarray:
        return np.concatenate([np.ravel(w.numpy()) for w in run.method.backbone.trainable_weights])

    before = weights()
    run.restore(start.newest() if start else None)
    run.train(callbacks)
    return weights() - before


def _relative_difference(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
