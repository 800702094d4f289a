"""kcl.run."""

import dataclasses
import json
import sys
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

import kcl
from kcl.methods.finetune import Finetune
from kcl.options.source_code import digest_of
from tests.helpers import digits, results_of, tiny_flags, train, write_folder
from tests.learner.conftest import named, small_network

OWN = {"backbone": "mlp", "width": 16, "method": "er", "xla": False, "augmentation": "none"}


def task_of(classes):
    return named(classes), named(classes, 5, "test")


def test_it_gives_the_commands_scores_whatever_ran_before_and_writes_nothing(
    small, tiny, tmp_path, monkeypatch
):
    expected = train(tiny_flags(tiny, tmp_path / "command", "er", "--seed=3"))
    monkeypatch.chdir(tmp_path)
    other = kcl.run(**small, method="er", seed=4)
    result = kcl.run(**small, method="er", seed=3)
    assert (
        result.scores == {name: expected[name] for name in ("class_il", "task_il")} != other.scores
    )
    assert (result.settings, result.cost) == (expected["settings"], expected["cost"])
    accuracy = result.learner.evaluate(digits(range(8), 10, "test")).accuracy
    assert accuracy == pytest.approx(expected["class_il"]["final_accuracy"])
    assert [path.name for path in tmp_path.iterdir()] == ["command"]
    for shown in (repr(result), result._repr_html_()):
        assert f"{accuracy:.2f}" in shown
    assert result.plot()._repr_html_().count("<img") == 2


def test_a_class_from_a_notebook_resumes_until_its_code_changes(
    small, tmp_path, monkeypatch, caplog
):
    def cell(weight, comment=""):
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        code = f"""{comment}
def weight(): return {weight}
class Mine(Finetune):
    def loss_terms(self, batch):
        return {{"loss": weight() * super().loss_terms(batch)["cross_entropy"]}}"""
        main.Finetune = Finetune
        exec(code, vars(main))
        return main.Mine

    first = kcl.run(**small, method=cell(1.0), run_dir=tmp_path)
    assert results_of(tmp_path)["settings"]["method"] == "__main__:Mine"
    again = kcl.run(**small, method=cell(1.0, "# a comment\nother = 3"), run_dir=tmp_path)
    assert (again.scores, again.settings) == (first.scores, first.settings)
    assert again.learner.learn(digits([8], 4)).new_classes == ("8",)
    with pytest.raises(kcl.InputError, match="the method has changed"):
        kcl.run(**small, method=cell(2.0), run_dir=tmp_path)

    # An earlier kcl took the digest in another way.
    stored = json.loads((tmp_path / "run.json").read_text())
    del stored["code_digest_version"]
    stored["fingerprints"]["method"] = "another"
    (tmp_path / "run.json").write_text(json.dumps(stored))
    assert kcl.run(**small, method=cell(1.0), run_dir=tmp_path).scores == first.scores
    assert caplog.text.count("cannot tell whether your method has changed") == 1


def test_the_digest_of_a_scripts_options_covers_its_own_fields_and_none_of_kcls(monkeypatch):
    def digest(base, default):
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        vars(main).update(Base=base, dataclass=dataclasses.dataclass)
        exec(
            f"@dataclass(frozen=True)\nclass Own(Base):\n    weight: float = {default}", vars(main)
        )
        return digest_of(main.Own)

    assert digest(kcl.MethodOptions, 1.0) == digest(kcl.ReplayOptions, 1.0)
    assert digest(kcl.MethodOptions, 1.0) != digest(kcl.MethodOptions, 2.0)


def test_a_model_as_the_backbone_is_left_as_it_was(tiny):
    model = small_network()
    before = model.get_weights()[0]
    result = kcl.run(
        dataset=tiny,
        tasks=1,
        method="finetune",
        backbone=model,
        input_range=(0, 1),
        augmentation="none",
        xla=False,
    )
    assert result.scores["class_il"]["average_accuracy"] > 25
    np.testing.assert_array_equal(model.get_weights()[0], before)


def test_callbacks_hear_of_one_training_and_can_stop_it(small, tmp_path):
    heard = []
    listener = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: heard.append("begin"),
        on_epoch_end=lambda epoch, logs: setattr(
            listener.model, "stop_training", heard.append(epoch) or len(heard) == 3
        ),
        on_train_end=lambda logs: heard.append("end"),
    )
    result = kcl.run(**small, method="finetune", callbacks=[listener], run_dir=tmp_path)
    assert heard == ["begin", 0, 0, "end"]
    assert len(result.scores["class_il"]["accuracy_matrix"]) == 2
    assert result.learner.class_names == list("0123")
    assert not (tmp_path / "results.json").exists()


def test_tasks_of_ones_own_come_in_any_form_and_size(tmp_path):
    folder = write_folder(tmp_path / "second", *named([5, 3]))
    images, names = named([0])
    larger = tf.data.Dataset.from_tensor_slices((images.repeat(2, 1), names))
    tasks = [
        task_of([1, 2, 4]),
        (folder, named([3, 5], 5, "test")),
        (larger, named([0], 5, "test")),
    ]
    result = kcl.run(dataset=tasks, **OWN, image_size=8, epochs=10)
    assert result.learner.class_names == ["four", "one", "two", "five", "three", "zero"]
    assert min(result.scores["class_il"]["new_task_accuracy"]) > 60
    assert result.scores["task_il"]["per_class_accuracy"]["zero"] == 100


def test_folders_with_the_same_classes_are_domains_in_the_order_of_their_numbers(tmp_path):
    for name, count in (("site10", 10), ("site2", 15)):
        write_folder(tmp_path / "data" / name, *named(range(3), count))
    result = kcl.run(dataset=tmp_path / "data", stream="folders", **OWN, run_dir=tmp_path / "run")
    assert [task["train_count"] for task in results_of(tmp_path / "run")["tasks"]] == [36, 24]
    assert list(result.scores) == ["domain_il"]
    assert result.scores["domain_il"]["forward_transfer"] is not None


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"bufer_size": 3}, "Unknown option bufer_size. Did you mean buffer_size"),
        ({"presets": "quickstart"}, "Did you mean preset"),
        ({"neighbours": 3}, "neighbours does not apply to er"),
        ({"method": int}, "is not a method"),
        ({"task_sizes": [4, 3]}, "task_sizes add up to 7, but there are 8"),
        ({"task_sizes": [8, 0]}, "task_sizes must be at least 1"),
        ({"task_sizes": [4, 4], "tasks": 4}, "tasks contradicts --task_sizes"),
        ({"class_order": [*range(7), "77"]}, "names '77', which is no class"),
        ({"class_order": [1, 1]}, "'1' more than once"),
        ({"class_order": [1, 2]}, "leaves out '0', '3'"),
        ({"tasks": 4, "shots": 24}, "fewer images of '2'"),
        ({"blur": 0.2}, "applies to --stream=blurry"),
        ({"stream": "blurry", "method": "icarl"}, "icarl needs new classes in each task"),
        ({"dataset": []}, "list of tasks is empty"),
        ({"dataset": [named([0])]}, "Task 1: Expected a pair"),
        ({"dataset": [task_of([0]), (named([1], 0), named([1]))]}, "Task 2: .* no images"),
        ({"dataset": [(named([0]), named([1]))]}, "Task 1 has .* no training images of 'one'"),
        ({"dataset": [task_of([0, 1]), task_of([1, 2])], "method": "lwf"}, "lwf needs new"),
    ],
)
def test_wrong_input_is_refused_by_name(options, expected, tiny):
    with pytest.raises(kcl.InputError, match=expected):
        kcl.run(**{"dataset": tiny} | OWN | options)


def test_numbered_classes_come_in_their_natural_order(tmp_path):
    images, labels = digits(range(4), 5)
    folder = write_folder(tmp_path / "data", images, np.array(["1", "2", "10", "11"])[labels])
    flags = tiny_flags(folder, tmp_path / "run", "simplecil", "--validation_fraction=0.2")
    train(flags)
    tasks = json.loads((tmp_path / "run/run.json").read_text())["tasks"]
    assert [task["classes"] for task in tasks] == [["1"], ["2"], ["10"], ["11"]]
