"""LiteRT and ONNX exports, and the check that every export passes."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import kcl
from kcl import export
from kcl.errors import Failure
from kcl.exports.writers import FORMATS
from tests.helpers import write_folder
from tests.learner.conftest import named, new_learner

TEST = named(range(3), 10, "test")
SERVE = """
import json, sys
import numpy as np, onnxruntime
from ai_edge_litert.interpreter import Interpreter

pixels = np.load("pixels.npy")
interpreter = Interpreter("litert/model.tflite")
lite = interpreter.get_signature_runner("serving_default")(pixels=pixels)
assert interpreter.get_output_details()[0]["shape"].shape == (2,)  # scores come first
session = onnxruntime.InferenceSession("onnx/model.onnx")
onnx = session.run(None, {"pixels": pixels})
assert not {"kcl", "keras", "tensorflow"} & sys.modules.keys()
np.savez("out.npz", scores=[lite["scores"], onnx[0]], novelty=[lite["novelty"], onnx[1]])
"""

pytestmark = pytest.mark.system


def test_both_run_on_their_own_runtimes_alone_and_name_their_version(learner, tmp_path):
    learner.learn(named([3]), validation_fraction=0.3)
    learner.forget("two")
    learner.save(tmp_path / "model")
    for format in ("litert", "onnx"):
        record = learner.export(tmp_path / format, format=format)
        assert json.loads((tmp_path / format / "export.json").read_text()) == record
        assert record["version"] == 1
    photos = TEST[0].repeat(5, axis=1).repeat(3, axis=2)
    np.save(tmp_path / "pixels.npy", photos)
    subprocess.run([sys.executable, "-c", SERVE], cwd=tmp_path, check=True)
    names = json.loads((tmp_path / "onnx/class_names.json").read_text())
    served, expected = np.load(tmp_path / "out.npz"), learner.predict(photos, top_k=3)
    scores = [[dict(p.top)[name] for name in names] for p in expected]
    np.testing.assert_allclose(served["scores"], [scores] * 2, atol=1e-3)
    np.testing.assert_allclose(served["novelty"], [[p.novelty for p in expected]] * 2, atol=0.05)

    facts = {"class_names": names, "unknown_above": 0.95, "confident_from": None}
    model = onnx.load(tmp_path / "onnx/model.onnx")
    assert {each.key: json.loads(each.value) for each in model.metadata_props} == facts
    assert model.opset_import[0].version == 17
    with zipfile.ZipFile(tmp_path / "litert/model.tflite") as attached:
        assert json.loads(attached.read("kcl.json")) == facts
        assert attached.read("labels.txt").decode().splitlines() == names


@pytest.mark.parametrize("format", ["litert", "onnx"])
@pytest.mark.parametrize(
    "options",
    [
        {"backbone": "patches", "width": 4, "method": "anacp", "projection_width": 16},
        {"backbone": "resnet18", "width": 2, "method": "napa_vq", "min_steps": 1, "epochs": 1},
    ],
    ids=lambda options: options["method"],
)
def test_other_networks_and_classifiers_convert(options, format, tmp_path):
    (learner := kcl.Learner.create(**options)).learn(named(range(3), 8))
    record = learner.export(tmp_path / "out", format=format, eval_data=TEST)
    assert record["accuracy"] == pytest.approx(learner.evaluate(TEST).accuracy)


def test_quantizing_shrinks_the_file_and_reports_its_cost(learner, tmp_path, capsys):
    with pytest.raises(kcl.InputError, match="eval_data"):
        learner.export(tmp_path / "small", format="litert", quantize=True)
    learner.export(tmp_path / "whole", format="litert")
    learner.save(tmp_path / "model")
    flags = [f"--model={tmp_path}/model", f"--eval_data={write_folder(tmp_path / 'test', *TEST)}"]
    assert export.main([*flags, f"--output={tmp_path}/small", "--format=litert", "--quantize"]) == 0
    record = json.loads((tmp_path / "small/export.json").read_text())
    total = record["accuracy"] + record["accuracy_loss"]
    assert total == pytest.approx(learner.evaluate(TEST).accuracy)
    assert f"loses {record['accuracy_loss']:.2f} points" in capsys.readouterr().out
    small, whole = (
        (tmp_path / name / "model.tflite").stat().st_size for name in ("small", "whole")
    )
    assert small < 0.7 * whole


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_that_differs_from_predict_never_appears(learner, format, tmp_path, monkeypatch):
    (other := new_learner()).learn(named(range(3, 6)))
    write = FORMATS[format].write
    wrong = FORMATS[format]._replace(
        write=lambda _, folder: write(other._snapshot.predictor, folder)
    )
    monkeypatch.setitem(FORMATS, format, wrong)
    with pytest.raises(Failure, match="differs from predict"):
        learner.export(tmp_path / "out", format=format)
    assert not list(tmp_path.iterdir())
