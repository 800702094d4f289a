"""The paper's MNIST benchmarks, and memory on a large folder. With -s they print figures."""

import functools
import os
import sys

import numpy as np
import pytest
from PIL import Image

from tests.helpers import start, train

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def five_seeds(tmp_path_factory):
    @functools.cache
    def mean_scores(benchmark, method):
        flags = [f"--preset={benchmark}mnist_ccl", f"--method={method}"]
        if benchmark != "split":  # scoring twenty tasks in full would take most of the time
            flags.append("--test_images_per_task=2000")
        folder = tmp_path_factory.mktemp(f"{benchmark}-{method}")
        runs = [train([*flags, f"--seed={s}", f"--run_dir={folder}/{s}"]) for s in range(5)]
        scenario = "class_il" if benchmark == "split" else "domain_il"
        scores = [
            [run[scenario][key] for run in runs] for key in ("average_accuracy", "forgetting")
        ]
        means = np.array(scores, float).mean(axis=1)
        print(f"{benchmark} {method}: accuracy {means[0]:.2f}, forgetting {means[1]:.2f}")
        return means

    return mean_scores


REPLAY = ("er", "ccl_fp", "ccl_fp_plus")


@pytest.mark.parametrize(
    ("benchmark", "method", "accuracy", "forgetting"),
    [
        ("split", "finetune", (19, 20.5), (98, 100)),
        ("split", "er", (75, 82), (21, 31)),
        *(("split", method, (85.5, 91.5), (5, 13)) for method in REPLAY[1:]),
        *(("permuted", method, (65, 72), (11.5, 17.5)) for method in REPLAY),
        *(("rotated", method, (76, 84), (5, 11.5)) for method in REPLAY),
    ],
)
def test_mnist_ranges(five_seeds, benchmark, method, accuracy, forgetting):
    for value, (low, high) in zip(
        five_seeds(benchmark, method), (accuracy, forgetting), strict=True
    ):
        assert low <= value <= high


def test_mnist_joint_training(five_seeds):
    assert 94.5 <= five_seeds("split", "joint")[0] <= 97


@pytest.mark.parametrize("method", REPLAY[1:])
def test_mnist_feature_propagation_beats_replay(five_seeds, method):
    assert five_seeds("split", method)[0] >= five_seeds("split", "er")[0] + 6


def peak_mebibytes(images, tmp_path):
    """Of a run with the ImageNet pipeline and a tiny network, on a tree in ImageNet's layout."""
    random, root = np.random.default_rng(0), tmp_path / str(images)
    for split, count in (("train", images), ("val", images // 10)):
        for index in range(count):
            folder = root / split / f"n{index % 4:08d}"
            folder.mkdir(parents=True, exist_ok=True)
            colours = Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8))
            colours.resize((256, 288)).save(folder / f"{index}.JPEG")
    process = start(
        *("kcl.train", "--preset=imagenet_t5_napa", f"--dataset={root}", f"--run_dir={root}-run"),
        *("--base_classes=2", "--tasks=1", "--base_epochs=1", "--epochs=1", "--batch_size=16"),
        *("--backbone=mlp", "--width=4", "--rotation_labels=false", "--base_learning_rate=1e-6"),
        "--learning_rate=1e-6",
    )
    with process:
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, process.stderr.read()
    return usage.ru_maxrss / 2**10


@pytest.mark.skipif(sys.platform != "linux", reason="reads ru_maxrss in Linux's unit")
def test_peak_memory_stays_flat_with_ten_times_the_images(tmp_path):
    few, many = peak_mebibytes(600, tmp_path), peak_mebibytes(6000, tmp_path)
    print(f"peak memory: {few:.0f} MiB for 600 images, {many:.0f} MiB for 6,000")
    holding_them = 5400 * 224 * 224 * 3 / 2**20
    assert many - few < 0.1 * holding_them
