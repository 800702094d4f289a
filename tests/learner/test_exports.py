import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import kcl
from kcl.exports import portable_resizing
from kcl.pipelines.images.image_format import ImageFormat
from tests.helpers import digits, stored_method, tiny_flags, train
from tests.learner.conftest import (
    assert_keras_export_predicts_alike,
    files_in,
    named,
    new_learner,
)
from tests.pipelines.test_pixels import encoded

SERVE = """
import json, sys
sys.modules["kcl"] = None  # any import of it fails
import keras, tensorflow as tf
folder, *paths = sys.argv[1:]
serve = tf.saved_model.load(folder + "/1").signatures["serving_bytes"]
files = [tf.io.read_file(path) for path in paths]
batches = [serve(image_bytes=tf.stack(part)) for part in (files[:1], files[1:])]
keras.saving.load_model(folder + "/keras/model.keras")
pairs = [pair for batch in batches for pair in zip(batch["label"].numpy(), batch["score"])]
print(json.dumps([[label.decode(), float(score)] for label, score in pairs]))
"""


@pytest.mark.system
def test_without_kcl_the_export_gives_predicts_labels_from_the_same_files(tmp_path):
    learner = kcl.Learner.create(
        "resnet18",
        width=4,
        image_size=16,
        resize="crop_margin",
        min_steps=30,
        augmentation="crop_flip",
    )
    images, _ = named(range(2))
    learner.learn((images.repeat(3, -1), np.repeat(['a "b"', "花"], 20)))
    learner.export(tmp_path / "1")
    learner.export(tmp_path / "keras", format="keras")
    paths = [tmp_path / f"{i}.{'jpg' if i < 6 else 'png'}" for i in range(8)]
    for index, (path, image) in enumerate(zip(paths, named(range(2), 4, "test")[0], strict=True)):
        tinted = Image.fromarray((image * [1, 0.9, 0.8]).astype(np.uint8))
        tinted.resize((30 + 7 * index, 41)).save(path)
    served = subprocess.check_output([sys.executable, "-c", SERVE, tmp_path, *paths], text=True)
    expected = [[p.label, pytest.approx(p.score, abs=1e-4)] for p in learner.predict(paths)]
    assert json.loads(served) == expected

    variables = tf.saved_model.load(str(tmp_path / "1")).weights
    method, memory = stored_method(learner)
    assert len(variables) == len(method.backbone.weights) + 3  # kernel, bias and the class mask
    stored = b"".join(files_in(tmp_path / "1").values())
    assert not any(image.tobytes() in stored for image in memory.images)


def test_a_run_with_rotation_labels_exports_one_score_a_class_and_its_accuracy(tiny, tmp_path):
    results = train(tiny_flags(tiny, tmp_path, "napa_vq", "--tasks=2"))
    kcl.Learner.load(tmp_path / "model").export(tmp_path / "serving")
    images, labels = digits(range(8), 10, "test")
    served = tf.saved_model.load(str(tmp_path / "serving")).signatures["serving_default"](
        images=images
    )
    assert served["scores"].shape == served["classes"].shape == (80, 8)
    assert 0 <= np.min(served["scores"]) <= np.max(served["scores"]) <= 1
    accuracy = 100 * np.mean(served["label"].numpy().astype(int) == labels)
    assert accuracy == pytest.approx(results["class_il"]["final_accuracy"])


def test_signatures_stay_the_same_as_classes_come_and_go(learner, tmp_path):
    learner.export(tmp_path / "1")
    learner.learn(named([3, 4]))
    learner.forget("one")
    learner.export(tmp_path / "2")
    first, second = (tf.saved_model.load(str(tmp_path / n)).signatures for n in "12")
    for name in ("serving_default", "serving_bytes"):
        assert first[name].structured_input_signature == second[name].structured_input_signature
        assert first[name].structured_outputs == second[name].structured_outputs
    classes = second["serving_default"](images=named([0], 1)[0])["classes"].numpy()
    assert classes.astype(str).tolist() == [learner.class_names]
    with pytest.raises(kcl.InputError, match="exists already"):
        learner.export(tmp_path / "2")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]


@pytest.mark.parametrize(
    ("method", "options"),
    [("fecam", {"covariance": "per_class"}), ("pass", {"classifier": "covariance"})],
)
def test_the_keras_export_takes_a_covariance_for_each_class(method, options, tmp_path):
    learner = new_learner(method, min_steps=1, epochs=1, **options)
    learner.learn(named(range(3), 5), validation_fraction=0.2)
    learner.forget("two")
    assert_keras_export_predicts_alike(learner, tmp_path)


@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)) | st.just((12, 9)),
    resize=st.sampled_from(["stretch", "crop", "crop_margin", "crop_only"]),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
)
def test_the_portable_resizing_is_that_of_predict(size, resize, interpolation):
    format = ImageFormat(12, 9, 3, resize, interpolation)
    images = np.random.default_rng(0).integers(0, 256, (2, *size, 3), np.uint8)
    gaps = np.abs(
        portable_resizing.fit(format, tf.cast(images, tf.float32)) - format.conform(images)
    )
    assert gaps.max() <= 1  # a half may round either way
    assert gaps.mean() < 0.05


def test_a_saved_model_gives_no_nan_names_its_bad_files_and_can_be_warmed_up(tmp_path):
    learner = new_learner("er", min_steps=1, epochs=1, freeze_backbone=False)
    learner.learn(named(range(2), 4))
    learner.export(tmp_path / "1")
    signatures = tf.saved_model.load(str(tmp_path / "1")).signatures
    good = encoded(named([0], 1)[0][0, ..., 0])
    served = signatures["serving_bytes"](image_bytes=tf.constant([b"", good, good[:50]]))
    assert served["label"].numpy().astype(str).tolist() == ["", learner.predict(good)[0].label, ""]
    assert [b"takes JPEG" in error for error in served["error"].numpy()] == [True, False, True]
    assert served["novelty"].numpy().tolist() == [-1] * 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="is none of those"):
        signatures["serving_bytes"](image_bytes=tf.constant([b"text"]))

    def field(message, number):
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
        return next(each.data for each in fields if each.field_number == number)

    logs = tf.data.TFRecordDataset(str(tmp_path / "1/assets.extra/tf_serving_warmup_requests"))
    replayed = []
    for log in logs.as_numpy_iterator():
        request = field(field(log, 6), 1)
        entry = field(request, 2)
        tensor = tf.make_ndarray(tf.make_tensor_proto(0).FromString(field(entry, 2)))
        replayed.append(field(field(request, 1), 3).decode())
        signatures[replayed[-1]](**{field(entry, 1).decode(): tf.constant(tensor)})
    assert sorted(replayed) == sorted(signatures)
