"""Writes a set of stored things in today's formats: python -m tests.stored.make tests/stored/vN

A committed set stands for what users have on disk. Add one when a format changes; never edit one.
Run on the newest set, this adds the state shapes that it lacks and leaves the rest alone.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import kcl
from kcl.errors import Stopped
from kcl.options.data import DataOptions
from kcl.options.experiment import RunOptions
from kcl.options.fields import fields_of
from kcl.options.network import NetworkOptions
from kcl.options.registry import METHODS
from tests.helpers import Interrupt, digits, train, write_folder

CONVOLUTIONAL = {"backbone": "resnet18", "width": 2, "image_size": 8}
STATE_SHAPES = {
    "linear": {"method": "finetune"},
    "replay": {"method": "ccl_fp_plus", "buffer_size": 8},
    "napa_vq": {"method": "napa_vq", "rotation_labels": True, "classifier": "head"},
    "covariance_classifier": {"method": "napa_vq", "classifier": "covariance"},
    "pass": {"method": "pass"},
    "fecam_shared": {"method": "fecam", "freeze_backbone": True},
    "fecam_per_class": {"method": "fecam", "covariance": "per_class"},
    "discriminant": {"method": "discriminant", "freeze_backbone": True, "random_layer": 8},
    "network_copies": {"method": "cls_er", "buffer_size": 8},
    "simplecil": {"method": "simplecil", "freeze_backbone": True},
    "ridge_with_adapter": {"method": "ridge", "freeze_backbone": True, "adapter_rank": 2},
    "ranpac": {"method": "ranpac", "projection_width": 8},
    "anacp": {"method": "anacp", "projection_width": 8, "projection_heads": 2},
    "stored_logits": {"method": "derpp", "buffer_size": 8},
    "gss": {"method": "gss", "buffer_size": 8},
    "hal": {"method": "hal", "buffer_size": 8, "max_anchors": 4},
    "scr": {"method": "scr", "buffer_size": 8, "projection_width": 4},
    "averaged_and_masked": {"method": "er_mkd", "buffer_size": 8, "mask_absent_classes": True},
    "ewc": {"method": "ewc"},
    "icarl": {"method": "icarl", "buffer_size": 8},
    "eeil": {"method": "eeil", "buffer_size": 8},
    "ucir": {"method": "ucir", "buffer_size": 8},
    "sdc": {"method": "sdc"},
    "il2a": {"method": "il2a"},
    "abd": {"method": "abd", "generator_steps": 2, "generator_width": 4} | CONVOLUTIONAL,
    "ssre": {"method": "ssre"} | CONVOLUTIONAL,
    "muc": {"method": "muc", "outside_dataset": "mnist_sample", "side_epochs": 1},
}
FROM_FILES = {"corrected": {}, "without_features": {"keep_features": False}}
RUN = [
    *("--dataset=mnist_sample", "--image_size=4", "--width=6", "--classes=4", "--tasks=2"),
    *("--train_images_per_task=60", "--test_images_per_task=40", "--buffer_size=8"),
    *("--xla=false", "--steps_per_call=1"),
]


def option_names():
    """Those that a run of each method stores."""
    common = [*fields_of(RunOptions), *fields_of(DataOptions), *fields_of(NetworkOptions)]
    by_method = {name: list(fields_of(entry.options)) for name, entry in METHODS.items()}
    return {"common": common} | by_method


def main(folder):
    listed = folder / "expected.json"
    expected = json.loads(listed.read_text()) if listed.exists() else {}
    for name, options in STATE_SHAPES.items():
        if name in expected:
            continue
        learner = kcl.Learner.create(**{"backbone": "mlp", "width": 6} | options, min_steps=20)
        learner.learn(digits(range(3), 8), validation_fraction=0.25)
        learner.learn(digits([3], 8))
        learner.forget("1")
        learner.save(folder / "learners" / name)
        expected[name] = {
            "classes": learner.class_names,
            "stored_images": learner.stored_images,
            "scores": [
                dict(p.top) for p in learner.predict(digits(range(4), 1, "test")[0], top_k=3)
            ],
        }
    listed.write_text(json.dumps(expected, indent=1))
    if not (folder / "from_files").exists():
        make_learners_from_files(folder / "from_files")
    if not (folder / "with_layer").exists():
        make_learner_with_layer(folder / "with_layer")
    if not (folder / "options.json").exists():
        (folder / "options.json").write_text(json.dumps(option_names()) + "\n")
    if not (folder / "finished").exists():
        make_runs(folder)
    for lock in folder.rglob(".lock"):
        lock.unlink()


def write_photos(root):
    """Eight of each of three digits. The first, a 0, lies in the folder of the 1s."""
    images, labels = digits(range(3), 8)
    return write_folder(root, images, [1, *labels[1:]])


def make_learners_from_files(folder):
    """The default method on a frozen backbone, with that label corrected in a second version."""
    expected = {}
    for name, options in FROM_FILES.items():
        learner = kcl.Learner.create("mlp", width=6, freeze_backbone=True, **options)
        with tempfile.TemporaryDirectory() as temporary:
            photos = write_photos(Path(temporary))
            learner.learn(photos)
            learner.save(folder / name)
            learner.relabel(photos / "1/0.png", "0")
            learner.save(folder / name)
        predictions = learner.predict(digits(range(4), 1, "test")[0], top_k=3)
        expected[name] = {
            "examples": {example.id: example.label for example in learner.examples()},
            "scores": [dict(prediction.top) for prediction in predictions],
            "novelty": [prediction.novelty for prediction in predictions],
        }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))


def noisy_digits(count, seed):
    images, labels = digits(range(3), 10)
    random = np.random.default_rng(seed)
    rows = random.integers(len(images), size=count)
    noise = random.integers(64, size=(count, *images.shape[1:]), dtype=np.uint8)
    return images[rows] ^ noise, np.asarray(labels)[rows]


def make_learner_with_layer(folder):
    """It has enough rows for the random layer. Its scores are those after one more update."""
    learner = kcl.Learner.create("mlp", width=6, image_size=4, freeze_backbone=True, random_layer=8)
    learner.learn(noisy_digits(4100, seed=0))
    learner.save(folder / "learner")
    learner.learn(noisy_digits(30, seed=1))
    predictions = learner.predict(noisy_digits(4, seed=2)[0], top_k=3)
    (folder / "expected.json").write_text(json.dumps([dict(each.top) for each in predictions]))


def make_runs(folder):
    train([*RUN, f"--run_dir={folder}/finished"])
    try:
        train([*RUN, f"--run_dir={folder}/stopped"], Interrupt(9))
    except Stopped:
        for run in ("finished", "stopped"):
            shutil.rmtree(folder / run / "tensorboard")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
