import functools
import json
import signal
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kcl.encoders.files import load_model
from kcl.engine.callbacks.run_callback import RunCallback
from kcl.engine.phases import phase_streams
from kcl.engine.teaching import Engine
from kcl.experiments.run import Run, run_experiment
from kcl.learner.storage.files import read_snapshot
from kcl.options.registry import find_method
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.memory_plan import MemoryPlan
from kcl.store.checkpoints import Checkpoints, Progress
from kcl.store.versions import BACKBONE, Store
from kcl.train import read_experiment

ROOT = Path(__file__).parent.parent


def case(*values, typical, id=None):
    """make test runs the typical cases of a large family, and make test-exhaustive the others."""
    return pytest.param(*values, marks=[] if typical else [pytest.mark.exhaustive], id=id)


@functools.cache
def _sample():
    return dict(np.load(ROOT / "pipelines/data/mnist_sample.npz"))


not_on_tensorflow_2_20 = pytest.mark.skipif(
    version("tensorflow").startswith("2.20."),
    reason="TensorFlow 2.20 loads in silence, and logs XLA's first compilation at any level.",
)


def digits(classes, count, split="train", skip=0):
    """Real MNIST digits, shrunk to 8 by 8 pixels and sorted by class."""
    images, labels = _sample()[f"x_{split}"], _sample()[f"y_{split}"]
    rows = np.concatenate([np.flatnonzero(labels == c)[skip : skip + count] for c in classes])
    small = images[rows, 2:26, 2:26].reshape(-1, 8, 3, 8, 3).mean(axis=(2, 4))
    return small.astype(np.uint8)[..., None], labels[rows].astype(int)


def write_folder(root, images, names, suffix=".png"):
    for index, (image, name) in enumerate(zip(images, names, strict=True)):
        (root / str(name)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(root / str(name) / f"{index}{suffix}")
    return root


def numbered_source(labels, size=2):
    """Image i is filled with the value i, so a batch shows which images it holds."""
    images = np.arange(len(labels), dtype=np.uint8)[:, None, None, None] + np.zeros(
        (size, size, 1), np.uint8
    )
    return Source.from_array(images, np.array(labels, np.int32), ImageFormat(size, size, 1))


def plan_of(memory, rows, **more):
    return MemoryPlan(memory.capacity, memory.policy, rows, **more)


def tiny_flags(dataset, run_dir, method="ccl_fp_plus", *more):
    """Four small tasks, each with a short last batch."""
    network = (
        [] if any("--backbone=" in flag for flag in more) else ["--backbone=mlp", "--width=16"]
    )
    return [
        *(f"--dataset={dataset}", f"--run_dir={run_dir}", f"--method={method}", *network),
        *("--tasks=4", "--protocol=online", "--augmentation=none", "--xla=false", *more),
    ]


def train(flags, *callbacks):
    """Run in this process. Returns the results."""
    return run_experiment(*read_experiment(flags), callbacks).results()


def build_run(flags):
    """A run that has not started, and that writes nothing."""
    return Run(read_experiment(flags)[0])


def start(module, *flags, **popen):
    command = [sys.executable, "-m", module, *map(str, flags)]
    popen = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": ROOT} | popen
    return subprocess.Popen(command, text=True, **popen)


def finish(process, exit_code=0):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == exit_code, err
    return out, err


def results_of(run_dir):
    return json.loads((run_dir / "results.json").read_text())


def last_checkpoint(run_dir):
    return Checkpoints(run_dir / "checkpoints").newest()


def assert_same_arrays(left, right, tolerance=0.0):
    assert left.keys() == right.keys()
    for name in left:
        if left[name].dtype.kind == "U":
            np.testing.assert_array_equal(left[name], right[name], name)
        else:
            np.testing.assert_allclose(left[name], right[name], tolerance, tolerance, err_msg=name)


def error_of(main, flags, capsys, exit_code=2):
    """The message of a command that must fail, in at most two lines."""
    capsys.readouterr()
    assert main([str(flag) for flag in flags]) == exit_code
    lines = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("note:")]
    assert 1 <= len(lines) <= 2, lines
    return "\n".join(lines)


class Interrupt(RunCallback):
    """Sends this process a signal once so many steps are done."""

    def __init__(self, total_steps, number=signal.SIGTERM):
        super().__init__()
        self.total_steps, self.number = total_steps, number

    def on_train_batch_end(self, batch, logs):
        if self.run.progress.total_steps >= self.total_steps:
            signal.raise_signal(self.number)


def first_batch(run, stream):
    """Begins the stream's task."""
    begin(run.method, stream)
    return next(iter(stream.batches()))


def flat_weights(method):
    return np.concatenate([variable.numpy().ravel() for variable in method.trainable_variables])


def teach(runner, stream):
    Engine(runner).teach(stream)


def begin(method, stream):
    """Begins the stream's task and its first phase."""
    next(phase_streams(method, stream, Progress()))


def stored_state(learner):
    """The arrays and the backbone's weights that a learner saves."""
    with tempfile.TemporaryDirectory() as folder:
        learner.save(folder)
        version = Store(Path(folder)).version()
        weights = load_model(version.checked(BACKBONE), None).get_weights()
        return version.arrays() | {f"weights/{i}": weight for i, weight in enumerate(weights)}


def stored_method(learner):
    """The method and the memory that a learner saves."""
    with tempfile.TemporaryDirectory() as folder:
        learner.save(folder)
        version = Store(Path(folder)).version()
        state = read_snapshot(version, find_method(version.description.method)).model
        return state.method, state.memory
