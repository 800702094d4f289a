"""A run's defaults follow from its data, stream, optimizer and backbone."""

import json

import keras
import numpy as np
import pytest

import kcl
from kcl.experiments.keywords import read_keywords
from kcl.experiments.run_directory import RunDirectory
from kcl.learner.learner import snapshot_of
from tests.helpers import digits, write_folder
from tests.learner.conftest import named, new_learner


def settings_of(**keywords):
    return read_keywords(keywords).settings()


@pytest.mark.parametrize(
    ("keywords", "rates"),
    [
        ({}, (0.1, None)),
        ({"optimizer": "adam"}, (0.001, None)),
        ({"optimizer": "adam", "learning_rate": 0.1}, (0.1, None)),
        ({"base_optimizer": "adam"}, (0.1, 0.001)),
        ({"protocol": "offline", "optimizer": "sgd"}, (0.1, None)),
        ({"protocol": "offline", "optimizer": "adamw"}, (0.001, None)),
        ({"protocol": "offline", "optimizer": "sgd", "method": "napa_vq"}, (0.01, 0.1)),
        ({"backbone": "hf://a/b"}, (0.0001, None)),
        ({"backbone": "hf://a/b", "optimizer": "sgd"}, (0.01, None)),
        ({"backbone": "hf://a/b", "momentum": 0.9}, (0.01, None)),
        ({"backbone": "hf://a/b", "optimizer": "adam"}, (0.0001, None)),
        ({"backbone": "hf://a/b", "freeze_backbone": True}, (0.1, None)),
        ({"preset": "quickstart", "optimizer": "adam"}, (0.001, None)),
        ({"preset": "quickstart", "protocol": "offline"}, (0.001, None)),
        ({"preset": "quickstart", "optimizer": "adam", "learning_rate": 0.1}, (0.1, None)),
        ({"preset": "splitcifar10_ccl", "backbone": "hf://a/b"}, (0.0001, None)),
        ({"preset": "splitcifar10_ccl", "method": "er"}, (0.03, None)),
        ({"preset": "splitcifar10_ccl", "method": "er_mkd"}, (0.0005, None)),
        ({"preset": "splitcifar10_ccl_slim", "method": "er"}, (0.1, None)),
    ],
)
def test_the_rate_suits_the_optimizer_and_the_backbone(keywords, rates):
    settings = settings_of(dataset="mnist_sample", **keywords)
    assert (settings["learning_rate"], settings["base_learning_rate"]) == rates


def test_a_flagfile_of_ones_own_keeps_its_rate(tmp_path):
    (tmp_path / "own.cfg").write_text("--dataset=mnist_sample\n--learning_rate=0.0003\n")
    assert settings_of(flagfile=tmp_path / "own.cfg", optimizer="adam")["learning_rate"] == 0.0003


@pytest.mark.parametrize("is_trained", [False, True])
def test_only_a_trained_backbone_is_fine_tuned_gently(tmp_path, is_trained):
    layer = keras.layers.Dense(4, bias_initializer="random_normal" if is_trained else "zeros")
    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), layer])
    model.save(tmp_path / "net.keras")
    for backbone in (model, tmp_path / "net.keras"):
        settings = settings_of(dataset="mnist_sample", backbone=backbone, input_range=(0, 1))
        rate = settings["learning_rate"] * settings["backbone_rate_factor"]
        assert rate == pytest.approx(1e-5 if is_trained else 0.1)
        assert settings["optimizer"] == ("adam" if is_trained else "sgd")


def test_a_learners_rate_follows_a_change_of_optimizer():
    learner = new_learner("er", min_steps=2)
    learner.learn(named(range(2), 4))
    before = snapshot_of(learner).options.learning_rate
    learner.learn(named([2], 4), optimizer="sgd")
    assert snapshot_of(learner).options.learning_rate == pytest.approx(100 * before)


@pytest.mark.parametrize(("name", "channels"), [("digits", 1), ("mnist", 3)])
def test_the_images_choose_the_network_and_not_their_files_name(tmp_path, name, channels):
    images, labels = digits(range(2), 2)
    images = images.reshape(4, 8, 8, 1).repeat(channels, axis=3)
    np.savez(tmp_path / f"{name}.npz", x_train=images, y_train=labels)
    folder = write_folder(tmp_path / name, images.squeeze(), map(str, labels))
    rows = [f"{path},{path.parent.name}" for path in folder.glob("*/*")]
    (tmp_path / f"{name}.csv").write_text("\n".join(["path,label", *rows]))
    own_tasks = [((images, labels), (images, labels))]
    for dataset in (tmp_path / f"{name}.npz", folder, tmp_path / f"{name}.csv", own_tasks):
        settings = settings_of(dataset=dataset)
        expected = ("mlp", "none") if channels == 1 else ("resnet18", "crop_flip")
        assert (settings["backbone"], settings["augmentation"]) == expected


@pytest.mark.parametrize("stream", ["permuted", "rotated"])
@pytest.mark.parametrize("start", [{"dataset": "cifar10"}, {"preset": "splitcifar10_ccl"}])
def test_transformed_images_are_not_augmented(start, stream):
    assert settings_of(**start, method="er", stream=stream)["augmentation"] == "none"


@pytest.mark.parametrize(
    ("keywords", "former"),
    [
        ({"optimizer": "adam"}, {"learning_rate": 0.1}),
        ({"preset": "splitcifar10_ccl", "optimizer": "adam"}, {"learning_rate": 0.03}),
        ({"preset": "splitcifar10_ccl", "method": "er"}, {"learning_rate": 0.1}),
        (
            {"backbone": "hf://a/b"},
            {
                "learning_rate": 0.1,
                "backbone_rate_factor": 1.0,
                "optimizer": "sgd",
                "loss_classes": "all",
            },
        ),
        ({"stream": "permuted"}, {"backbone": "resnet18"}),
    ],
)
def test_a_run_of_the_last_release_keeps_the_defaults_that_it_had(tiny, tmp_path, keywords, former):
    experiment = read_keywords({"dataset": tiny} | keywords)
    then = {"augmentation": "crop_flip", "backbone": keywords.get("backbone", "resnet18")} | former
    stored = {
        "format_version": 1,
        "settings": experiment.settings() | then,
        "tasks": [],
        **{part: {} for part in ("fingerprints", "execution", "versions")},
    }
    (tmp_path / "model").mkdir()
    (tmp_path / "run.json").write_text(json.dumps(stored))
    assert RunDirectory(tmp_path).check_settings(experiment).settings() == stored["settings"]
    (tmp_path / "run.json").write_text(json.dumps(stored | {"defaults_version": 2}))
    with pytest.raises(kcl.InputError, match="holds another run"):
        RunDirectory(tmp_path).check_settings(experiment)
