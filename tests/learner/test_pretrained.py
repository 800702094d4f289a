"""These download models, so `make test` leaves them out."""

import os

import numpy as np
import pytest
import tensorflow as tf

import kcl
from kcl.encoders.spec import EncoderSpec
from kcl.options.network import NetworkOptions
from tests.helpers import finish, start, write_folder
from tests.learner.conftest import named

pytestmark = pytest.mark.pretrained


@pytest.mark.parametrize(
    "preset",
    [
        "hf://timm/resnet18.a1_in1k",
        "hf://facebook/dinov2-small",
        "hf://google/vit-base-patch16-224",
    ],
)
def test_a_preset_learns_exports_and_loads_without_the_network(preset, tmp_path):
    learner = kcl.Learner.create(preset)
    images, names = named(range(2), 4)
    learner.learn((images, names))
    assert [prediction.label for prediction in learner.predict(images)] == names.tolist()
    learner.save(tmp_path / "model")
    learner.export(tmp_path / "serving")
    serve = tf.saved_model.load(str(tmp_path / "serving")).signatures["serving_default"]
    np.testing.assert_array_equal(
        serve(images=images.repeat(3, -1))["label"].numpy().astype(str), names
    )

    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    folder = write_folder(tmp_path / "images", images[:1], names[:1])
    out, _ = finish(start("kcl.predict", f"--model={tmp_path}/model", folder, env=offline))
    assert '"label": "zero"' in out


def test_an_adapter_changes_a_real_transformer_and_is_saved(tmp_path):
    images, names = named(range(2), 4)
    spreads = []
    for rank in (0, 4):
        options = {"image_size": 28, "adapter_rank": rank, "min_steps": 0}
        learner = kcl.Learner.create("hf://facebook/dinov2-small", "simplecil", **options)
        learner.learn((images, names))
        features = learner.embed(images).reshape(2, 4, -1)
        spreads.append(features.var(axis=1).mean() / features.var(axis=(0, 1)).mean())
    assert spreads[1] < spreads[0]  # it draws each class together
    learner.save(tmp_path)
    scores = [each.score for each in learner.predict(images)]
    assert [p.score for p in kcl.Learner.load(tmp_path).predict(images)] == pytest.approx(scores)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("hf://timm/resnet18.a1_in1k", ("bicubic", 0.95)),
        ("hf://facebook/dinov2-small", ("bicubic", 0.875)),
        ("hf://google/vit-base-patch16-224", ("bilinear", None)),
    ],
)
def test_a_preset_brings_its_own_crop_and_interpolation(preset, expected):
    of_a_run = EncoderSpec.of(NetworkOptions.pick({"backbone": preset}), None, None).request
    assert (of_a_run.interpolation, of_a_run.central_share) == expected
    request = kcl.Learner.create(preset)._snapshot.request
    assert (request.interpolation, request.resize) == (expected[0], "stretch")


@pytest.mark.parametrize(("side", "expected"), [(56, True), (224, False)])
def test_dinov2s_positions_are_antialiased_below_its_own_size_also_after_loading(
    side, expected, tmp_path
):
    learner = kcl.Learner.create("hf://facebook/dinov2-small", image_size=side)
    images, names = named(range(2), 2)
    learner.learn((images, names))
    learner.save(tmp_path)
    loaded = kcl.Learner.load(tmp_path)
    [network] = [
        each
        for each in loaded._snapshot.model.method.backbone.layers
        if hasattr(each, "embeddings")
    ]
    assert network.antialias_in_interpolation == expected
    np.testing.assert_allclose(loaded.embed(images), learner.embed(images), atol=1e-4)


@pytest.mark.parametrize("pretrained_side", [28, 56, 84])
def test_a_fine_tuned_dinov2_keeps_its_position_embeddings(pretrained_side, tmp_path):
    import keras_hub

    network = keras_hub.models.DINOV2Backbone(
        patch_size=14,
        num_layers=1,
        hidden_dim=16,
        num_heads=2,
        intermediate_dim=32,
        image_shape=(56, 56, 3),
        position_embedding_shape=(pretrained_side, pretrained_side),
    )
    options = {"freeze_backbone": False, "learning_rate": 1e-3, "min_steps": 20}
    learner = kcl.Learner.create(network, "finetune", input_range=(-1, 1), **options)
    images, names = named(range(3), 8)
    learner.learn((images, names))
    learner.save(tmp_path)
    np.testing.assert_array_equal(kcl.Learner.load(tmp_path).embed(images), learner.embed(images))


def test_swin_gives_the_mean_of_its_tokens():
    import keras_hub

    sizes = {"embed_dim": 8, "depths": (1,), "num_heads": (1,), "window_size": 2, "patch_size": 2}
    swin = keras_hub.models.SwinTransformerBackbone(image_shape=(8, 8, 3), **sizes)
    learner, (images, names) = kcl.Learner.create(swin, input_range=(0, 1)), named(range(2), 4)
    learner.learn((images, names))
    expected = np.mean(swin(images.repeat(3, -1) / np.float32(255)), axis=1)
    np.testing.assert_allclose(learner.embed(images), expected, atol=1e-4)


def test_vit_takes_another_size():
    images = named(range(2), 2)[0]
    learner = kcl.Learner.create("hf://google/vit-base-patch16-224", image_size=112)
    learner.learn(named(range(2), 2))
    assert learner.embed(images).shape == (4, 768)
    with pytest.raises(kcl.InputError, match="patches of 16 pixels"):
        kcl.Learner.create("hf://google/vit-base-patch16-224", image_size=100)


def test_a_preset_without_a_converter_is_refused_for_that_reason():
    with pytest.raises(kcl.InputError, match="no converter"):
        kcl.Learner.create("hf://microsoft/resnet-50")
