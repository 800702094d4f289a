"""The commands of docs/reproducing.md."""

import re
import shlex

import numpy as np
import pytest

from kcl import report, sweep
from tests.helpers import ROOT

PAGE = (ROOT / "docs/reproducing.md").read_text().replace("\\\n", "")
SWEEPS = [shlex.split(flags) for flags in re.findall(r"^python -m kcl.sweep (.*)", PAGE, re.M)]
TOY = (
    *("--backbone=mlp", "--width=8", "--image_size=8", "--augmentation=flip", "--seeds=0"),
    *("--epochs=1", "--base_epochs=1", "--batch_size=4", "--train_images_per_task=8"),
    *("--xla=false", "--workers=1"),
)


def test_every_sweep_is_valid_and_no_two_settings_share_a_folder():
    assert len(SWEEPS) == PAGE.count("kcl.sweep ") > 0
    settings = {}
    for flags in SWEEPS:
        _, root, jobs = sweep.read_sweep([*flags, "--seeds=0"])
        for job in jobs:
            assert settings.setdefault(root / job.folder, job.experiment) == job.experiment


@pytest.mark.slow
@pytest.mark.parametrize("flags", SWEEPS, ids=lambda flags: flags[0].partition("/")[2])
def test_a_sweep_and_its_report_at_toy_size(flags, tmp_path, monkeypatch):
    """On noise, with the last two values of the last varied flag and the last of each other."""
    monkeypatch.chdir(tmp_path)
    labels = np.arange(1000 if "=imagenet_t5" in flags[-1] else 200)
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 8, 8, 3), np.uint8)
    np.savez("toy.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)

    def cut(flag, kept):
        name, _, values = flag.rpartition("=")
        return f"{name}={','.join(values.split(',')[-kept:])}" if "--vary" in name else flag

    few = [*(cut(flag, 1) for flag in flags[:-1]), cut(flags[-1], 2)]
    network = ["--backbone=resnet18", "--width=2"] if "--final_relu=false" in flags else []
    if "--generator_width=128" in flags:
        network = ["--backbone=resnet18", "--width=2", "--generator_steps=2"]
        few = [flag for flag in few if "--outside_dataset" not in flag]
    assert sweep.main([*few, *TOY, *network, "--dataset=toy.npz"]) == 0
    assert report.main(["runs"]) == 0
    assert list(tmp_path.glob("report/*/over_tasks.png"))
