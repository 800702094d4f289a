"""These download models, so `make test` leaves them out."""

import os

import numpy as np
import pytest
import tensorflow as tf

import kcl
from tests.helpers import finish, start, write_folder
from tests.production.conftest import named

pytestmark = pytest.mark.pretrained


@pytest.mark.parametrize("preset", ["hf://timm/resnet18.a1_in1k", "hf://facebook/dinov2-small"])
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
