"""Every shipped flagfile, on a few images in the shape of its data set."""

import re

import numpy as np
import pytest

from kcl.experiments import from_flags
from kcl.options import flags
from kcl.options.flagfiles import presets
from tests.helpers import build_run, flat_weights, teach, tiny_flags, train

SHAPES = {  # classes, side, channels
    "mnist": (10, 28, 1),
    "quickstart": (10, 28, 1),
    "cifar100": (100, 32, 3),
    "cifar10": (10, 32, 3),
    "tinyimagenet": (200, 64, 3),
    "imagenetsubset": (100, 40, 3),
    "imagenet": (1000, 40, 3),
}


def slow_unless_typical(name):
    """The others are these with another split, method or width, and take minutes together."""
    variant = name not in (
        "quickstart",
        "splitcifar10_ccl",
        "cifar100_napa_slim",
        "splitmnist_best",
    )
    return pytest.param(name, marks=[pytest.mark.slow] if variant else [])


def noise_like(name, tmp_path):
    classes, side, channels = next(shape for key, shape in SHAPES.items() if key in name)
    images = np.random.default_rng(0).integers(0, 256, (classes, side, side, channels), np.uint8)
    labels = np.arange(classes)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    return f"--dataset={tmp_path / 'data.npz'}"


CLOSED_FORM = [name for name in presets() if re.search("_patches|_vit_|_dinov2_", name)]
CLOSED_FORM.remove(PROMPTED := "cifar100_dinov2_l2p")


@pytest.mark.parametrize(
    "name", [slow_unless_typical(n) for n in presets() if n not in (*CLOSED_FORM, PROMPTED)]
)
def test_a_flagfile_takes_steps_in_a_later_task(name, tmp_path):
    few = ("--batch_size=1", "--train_images_per_task=2", "--epochs=1", "--xla=false")
    few += ("--outside_dataset=mnist_sample", "--side_epochs=1") if "_muc" in name else ()
    few += ("--generator_steps=1",) if "_abd" in name else ()
    few += ("--balancing_epochs=0",) if "_eeil" in name else ()
    few += ("--batch_size=4", "--train_images_per_task=8") if "_sdc" in name else ()
    run = build_run([f"--preset={name}", noise_like(name, tmp_path), *few])
    base = run.stream(run.stages[0])
    run.method.begin_task(base)
    base.update_memory()
    if run.memory is not None and not len(run.memory):
        run.memory.add(base.source, 0)
    before = flat_weights(run.method.backbone)
    teach(run.runner, run.stream(run.stages[1]))
    after = flat_weights(run.method.backbone)
    assert np.isfinite(after).all()
    assert (after != before).any()
    first_group, *_ = run.method.optimizer_groups.values()
    assert int(first_group.optimizer(False).iterations) == 2


@pytest.mark.parametrize("name", CLOSED_FORM)
def test_a_closed_form_flagfile_fits_its_images_on_a_small_backbone(name, tmp_path):
    small = (
        ["--width=4"] if "patches" in name else ["--backbone=mlp", "--width=32", "--image_size=8"]
    )
    small += ["--projection_width=64", "--epochs=1", "--xla=false"] if "_vit_" in name else []
    flags = f"--preset={name}", noise_like(name, tmp_path), "--classes=4", "--tasks=2", *small
    results = train([*flags, f"--run_dir={tmp_path / 'run'}"])
    assert results["class_il"]["final_accuracy"] > 25  # the test images are the training images


def test_the_flagfile_with_prompts_learns_on_a_small_transformer(tiny, transformer, tmp_path):
    small = [f"--dataset={tiny}", *transformer, "--image_size=8", "--classes=2", "--tasks=1"]
    results = train([f"--preset={PROMPTED}", *small, "--epochs=10", f"--run_dir={tmp_path}"])
    assert results["class_il"]["final_accuracy"] > 75


@pytest.mark.parametrize("stream", ["permuted", "rotated"])
def test_a_domain_stream_is_scored_as_domain_il(stream, tiny, tmp_path):
    results = train(
        tiny_flags(tiny, tmp_path, "er", f"--stream={stream}", "--tasks=2", "--epochs=5")
    )
    assert "class_il" not in results
    assert min(results["domain_il"]["new_task_accuracy"]) > 25  # chance is 12.5


@pytest.mark.parametrize("name", presets())
def test_a_flagfile_sets_only_what_its_method_has(name):
    experiment, notes = from_flags.read(list(flags.expand([f"--preset={name}"])))
    assert notes == []
    assert f"--method={experiment.run.method}\n" in presets()[name].read_text()
