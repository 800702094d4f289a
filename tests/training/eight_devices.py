"""Steps of the main flagfile on eight logical devices with a TPU's static shapes, beside one.

    python -m tests.training.eight_devices [flags of kcl.train]

It needs a process of its own, since TensorFlow fixes its devices once.
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np

from tests.helpers import begin, build_run, digits, flat_weights


def movement(flags):
    """What two steps of the second task add to the weights, and the shards that they traced."""
    run, shards = build_run(flags), set()
    run.runner.static_shapes, encoder = True, run.method.image_encoder
    in_training = encoder._in_training
    encoder._in_training = lambda images: shards.add(images.shape[0]) or in_training(images)
    run.restore(None)
    begin(run.method, first := run.stream(run.stages[0]))
    first.update_memory()
    begin(run.method, second := run.stream(run.stages[1]))
    before = flat_weights(run.method)
    for batches in second.stacked_batches():
        run.runner(batches, usual=True)
    return flat_weights(run.method) - before, shards


if __name__ == "__main__":
    # Rounding flips a ReLU here and there, which alone changes a gradient by about a percent.
    keras.layers.ReLU.call = lambda _, inputs: keras.ops.elu(inputs)
    with tempfile.TemporaryDirectory() as folder:
        images, labels = digits(range(10), 10)
        images = images.repeat(4, 1).repeat(4, 2).repeat(3, 3)
        path = Path(folder, "digits.npz")
        np.savez(path, x_train=images, y_train=labels, x_test=images, y_test=labels)
        flags = ["--preset=splitcifar10_ccl", f"--dataset={path}", *sys.argv[1:]]
        eight, shards = movement([*flags, "--strategy=mirrored", "--devices=8"])
        one, whole = movement([*flags, "--strategy=single"])
    difference = np.linalg.norm(eight - one) / np.linalg.norm(one)
    print(f"shards of {shards}, whole of {whole}; the updates differ by {difference:.1e}")
    assert (shards, whole) == ({5}, {20})
    assert difference < 1e-3
