import json

import keras
import numpy as np
import pytest

import kcl
from kcl.encoders import spec
from kcl.encoders.presets import _from_image_processor
from kcl.errors import Stopped
from tests.helpers import Interrupt, assert_same_arrays, last_checkpoint, tiny_flags, train
from tests.learner.conftest import named, small_network


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"size": 224}, (224, "stretch", None, "bilinear")),
        ({"size": {"height": 96, "width": 96}, "resample": 2}, (96, "stretch", None, "bilinear")),
        (
            {"size": 256, "crop_size": 192, "do_center_crop": True},
            (192, "crop_margin", 0.75, "bilinear"),
        ),
        (
            {
                "size": {"shortest_edge": 224},
                "crop_size": {"height": 224},
                "do_center_crop": True,
                "resample": 3,
            },
            (224, "crop", 1.0, "bicubic"),
        ),
    ],
)
def test_an_image_processor_is_read_in_each_of_its_forms(config, expected):
    found = _from_image_processor(config | {"image_mean": [0.5], "image_std": [0.5]})
    names = "image_size", "resize", "central_share", "interpolation"
    assert tuple(found[name] for name in names) == expected


class SwinLike(keras.layers.Identity):
    pass


@pytest.mark.parametrize(
    ("layer", "pooling", "averaged"),
    [
        (keras.layers.Identity, None, False),
        (keras.layers.Identity, "mean", True),
        (SwinLike, None, True),
        (SwinLike, "first", False),
    ],
)
def test_tokens_are_pooled(layer, pooling, averaged):
    rows = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Reshape((2, 32)), layer()])
    options = {"input_range": (0, 255), "custom_objects": {"SwinLike": SwinLike}}
    learner, (images, names) = kcl.Learner.create(rows, pooling=pooling, **options), named([0, 1])
    learner.learn((images, names))
    tokens = images.reshape(-1, 2, 32)
    expected = tokens.mean(axis=1) if averaged else tokens[:, 0]
    np.testing.assert_allclose(learner.embed(images), expected, atol=1e-3)


def test_pooling_needs_tokens():
    learner = kcl.Learner.create(small_network(), pooling="mean", input_range=(0, 1))
    with pytest.raises(kcl.InputError, match="no tokens"):
        learner.learn(named([0, 1]))


def test_a_run_of_the_first_release_goes_on_with_its_own_resizing(tiny, tmp_path, monkeypatch):
    antialiased = []

    def run(name, interpolation, share, *callbacks):
        def load_preset(options, antialias_positions):
            antialiased.append(antialias_positions)
            preprocessing = {"image_size": 6, "resize": "crop", "interpolation": interpolation}
            network = keras.Sequential([keras.Input((6, 6, 1)), keras.layers.Flatten()])
            return spec.replace(options, **preprocessing), network, share

        monkeypatch.setattr(spec, "load_preset", load_preset)
        return train(tiny_flags(tiny, tmp_path / name, "er", "--backbone=hf://a/b"), *callbacks)

    run("unbroken", "bilinear", None)
    with pytest.raises(Stopped):
        run("old", "bilinear", None, Interrupt(7))
    stored = json.loads((tmp_path / "old/run.json").read_text())
    del stored["image_format"], stored["antialias_positions"]
    (tmp_path / "old/run.json").write_text(json.dumps(stored))
    run("old", "bicubic", 0.8)
    assert_same_arrays(*(last_checkpoint(tmp_path / name).arrays for name in ("old", "unbroken")))
    format = run("new", "bicubic", 0.8)["image_format"]
    assert (format["interpolation"], format["central_share"]) == ("bicubic", 0.8)
    assert antialiased == [True, True, False, True]
    assert vars(kcl.Learner.load(tmp_path / "new/model")._snapshot.model.format) == format
