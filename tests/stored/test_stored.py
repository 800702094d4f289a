"""What an earlier release stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest

import kcl
from kcl.store import migrations
from kcl.store.description import FORMAT_VERSION
from kcl.train import main
from tests.helpers import assert_same_arrays, case, digits, last_checkpoint, results_of, train
from tests.stored.make import noisy_digits, write_photos

SETS = sorted(Path(__file__).parent.glob("v[0-9]*"))
LEARNERS = [path for folder in SETS for path in sorted(folder.glob("learners/*"))]
FROM_FILES = [path for folder in SETS for path in sorted(folder.glob("from_files/*/"))]
WITH_LAYER = [path for folder in SETS for path in folder.glob("with_layer")]


def test_there_are_stored_sets():
    assert len(LEARNERS) >= 6
    assert len(FROM_FILES) >= 2
    assert WITH_LAYER


def stored_case(path):
    typical = path.name in ("replay", "napa_vq", "ridge_with_adapter")
    return case(path, typical=typical, id=f"{path.parts[-3]}-{path.name}")


@pytest.mark.parametrize("path", [stored_case(path) for path in LEARNERS])
def test_a_learner_predicts_as_it_did_and_learns_on(path):
    expected = json.loads((path.parent.parent / "expected.json").read_text())[path.name]
    learner = kcl.Learner.load(path)
    assert learner.class_names == expected["classes"]
    assert learner.stored_images == expected["stored_images"]
    assert [entry["action"] for entry in learner.history] == ["learn", "learn", "forget"]
    predictions = learner.predict(digits(range(4), 1, "test")[0], top_k=3)
    for prediction, scores in zip(predictions, expected["scores"], strict=True):
        assert dict(prediction.top) == pytest.approx(scores, abs=1e-3)
    if path.parent.parent.name != f"v{FORMAT_VERSION}":  # other tests teach today's format
        assert learner.learn(digits([4], 3), min_steps=0).new_classes == ("4",)


@pytest.mark.parametrize("path", FROM_FILES, ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_a_learner_taught_from_files_knows_them_and_keeps_its_correction(path, tmp_path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.name]
    learner = kcl.Learner.load(path)
    assert learner.learn(write_photos(tmp_path)).already_learned
    assert {each.id: each.label for each in learner.examples()} == expected["examples"]
    assert learner.image_counts == {"0": 8, "1": 8, "2": 8}
    predictions = learner.predict(digits(range(4), 1, "test")[0], top_k=3)
    assert [each.novelty for each in predictions] == pytest.approx(expected["novelty"])
    for prediction, scores in zip(predictions, expected["scores"], strict=True):
        assert dict(prediction.top) == pytest.approx(scores, abs=1e-3)
    assert learner.learn(digits([4], 3)).new_classes == ("4",)
    assert kcl.Learner.load(path, previous=True).image_counts == {"0": 7, "1": 9, "2": 8}


@pytest.mark.parametrize("folder", WITH_LAYER, ids=lambda path: path.parent.name)
def test_a_learner_goes_on_from_the_stored_sums_of_its_random_layer(folder):
    learner = kcl.Learner.load(folder / "learner")
    learner.learn(noisy_digits(30, seed=1))
    predictions = learner.predict(noisy_digits(4, seed=2)[0], top_k=3)
    expected = json.loads((folder / "expected.json").read_text())
    for prediction, scores in zip(predictions, expected, strict=True):
        assert dict(prediction.top) == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("folder", SETS, ids=lambda path: path.name)
def test_a_stopped_run_continues_from_its_flagfile_and_a_finished_one_prints(
    folder, tmp_path, capsys
):
    for name in ("stopped", "finished"):
        shutil.copytree(folder / name, tmp_path / name)
    flagfile = f"--flagfile={folder}/stopped/flags.cfg"
    train([flagfile, f"--run_dir={tmp_path}/stopped"])
    resumed, unbroken = (last_checkpoint(tmp_path / name) for name in ("stopped", "finished"))
    expected = migrations.state_arrays(
        unbroken.arrays, unbroken.format_version, "ccl_fp_plus", resumed.arrays
    )
    assert_same_arrays(resumed.arrays, expected, 1e-4)
    assert main([flagfile, f"--run_dir={tmp_path}/finished"]) == 0
    assert (
        f"{results_of(folder / 'finished')['task_il']['final_accuracy']:.2f}"
        in capsys.readouterr().out
    )
