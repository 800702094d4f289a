import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from kcl.options.flagfiles import flagfile_text, read_flagfile
from kcl.train import main, read_experiment
from tests.helpers import ROOT, error_of, finish, results_of, start, tiny_flags, train, write_folder
from tests.helpers import digits as digit_arrays

QUICKSTART = ROOT / "flags/quickstart.cfg"


def settings(*flags):
    return read_experiment([str(flag) for flag in flags])[0].settings()


@pytest.mark.system
def test_quickstart_from_a_folder_with_a_pipelines_package_of_its_own(tmp_path):
    (tmp_path / "pipelines").mkdir()
    (tmp_path / "pipelines/__init__.py").write_text("raise SystemExit('the wrong pipelines')")
    env = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
    out, err = finish(start("kcl", "train", "--preset=quickstart", cwd=tmp_path, env=env))
    if tf.__version__.startswith("2.20."):  # which announces XLA at any log level
        err = re.sub(r"WARNING: All log messages.*\n.*Compiled cluster using XLA.*\n", "", err)
    assert err == ""
    assert "\x1b" not in out
    assert [line[:8] for line in out.splitlines()[1:6]] == [f"Task {i}/5" for i in range(1, 6)]
    assert "--logdir runs/quickstart/ccl_fp_plus/seed0" in out
    folder = tmp_path / "runs/quickstart/ccl_fp_plus/seed0"
    for name in ("flags.cfg", "tensorboard", "checkpoints", "model"):
        assert (folder / name).exists()
    results = results_of(folder)
    assert results["class_il"]["average_accuracy"] > 80
    assert results["tasks"][1] == {"classes": ["2", "3"], "train_count": 1600, "test_count": 400}

    again = train(["--preset=quickstart", f"--run_dir={tmp_path / 'again'}"])
    assert (again["class_il"], again["task_il"]) == (results["class_il"], results["task_il"])


@pytest.mark.parametrize("command", ["train", "update", "evaluate", "predict", "export"])
def test_help_and_a_mistyped_flag_need_no_tensorflow(command):
    code = (
        f"import sys, kcl.{command} as command\n"
        "assert (command.main(['--help']), command.main(['--modle=x'])) == (0, 2)\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)\n"
        "from absl import flags; assert 'method' not in flags.FLAGS"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"usage: python -m kcl.{command}")
    assert "logtostderr" not in done.stdout


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--bufer_size=5"], "Did you mean --buffer_size?"),
        (["--method=ccl_fp+"], "Did you mean ccl_fp?"),
        (["--method=no.such:Thing"], "Cannot import no.such:Thing"),
        (["--method=json:JSONDecoder"], "is not a method"),
        (["--dataset=cifar11"], "Did you mean cifar10?"),
        (["--dataset=./nowhere"], "nowhere does not exist"),
        (["--dataset=gs://bucket/data"], "gs://"),
        (["--preset=quikstart"], "Did you mean quickstart?"),
        (["--flagfile=flags/quickstar.cfg"], "--preset=quickstart"),
        (["--backbone=resnet81"], "Did you mean resnet18?"),
        (["--propagation_weight=1.5"], "--propagation_weight must be at most 1"),
        (["--learning_rate=nan"], "--learning_rate must be a number"),
        (["--learning_rate=0,1"], "--learning_rate must be a number"),
        (["--batch_size=0"], "--batch_size must be at least 1"),
        (["--batch_size=ten"], "whole number"),
        (["--seed"], "seed"),
        (["--buffer_policy=rign"], "Did you mean ring?"),
        (["--tasks=3"], "--tasks can be 1, 2, 5, 10"),
        (["--base_classes=10"], "leaves none"),
        (["--classes=11"], "has 10 classes"),
        (["--pixel_mean=0.1,0.2,0.3"], "3 values for images of 1 channels"),
        (["--method=napa_vq", "--stream=permuted"], "needs new classes in each task"),
        (["--method=napa_vq", "--buffer_size=200"], "--buffer_size does not apply to napa_vq"),
        (["--stem=small"], "--stem does not apply"),
        (["--buffer_policy=ring", "--buffer_size=9"], "a slot for each class"),
        (["--run_dir=gs://bucket/run"], "gs://"),
        (["--init_from=nowhere"], "no finished base task"),
        (["stray"], "Unexpected argument 'stray'"),
    ],
)
def test_bad_input_is_explained_before_anything_is_written(flags, expected, tmp_path, capsys):
    start_with = [
        f"--flagfile={QUICKSTART}",
        f"--run_dir={tmp_path}/run",
        f"--data_dir={tmp_path}/d",
    ]
    assert expected in error_of(main, [*start_with, *flags], capsys)
    assert not list(tmp_path.glob("run/[!.]*"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_flagfile_from_notepad(encoding, tmp_path):
    text = "# Réglages\n" + QUICKSTART.read_text().replace("=10\n", "=10  \n").rstrip()
    (tmp_path / "mine.cfg").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert settings("--flagfile", tmp_path / "mine.cfg") == settings("--preset=quickstart")


@pytest.mark.parametrize(
    ("line", "argument"),
    [
        ("--seed=3", "--seed=3"),
        ("  --seed = 3  # why", "--seed=3"),
        ("--seed 3", "--seed=3"),
        ("--xla # a switch", "--xla"),
        ("--width=", "--width="),
        ("--width= # unset", "--width="),
        ('--dataset="my #1 photos"', "--dataset=my #1 photos"),
        (r"--dataset=C:\My photos\a#1", r"--dataset=C:\My photos\a#1"),
        ("--pixel_mean=0.1, 0.2", "--pixel_mean=0.1, 0.2"),
    ],
)
def test_lines_as_people_type_them(line, argument, tmp_path):
    (tmp_path / "f.cfg").write_text(line)
    assert read_flagfile(tmp_path / "f.cfg") == [argument]


@pytest.mark.parametrize(
    "value", ["a b", "#1", 'say "x" # y', "it's", " edge ", "花", "'q'", "a\n--b"]
)
def test_a_written_flagfile_reads_back(value, tmp_path):
    (tmp_path / "f.cfg").write_text(flagfile_text({"dataset": value}), "utf-8")
    assert read_flagfile(tmp_path / "f.cfg") == [f"--dataset={value}"]


@given(
    st.text(st.sampled_from("a #'\"=-é花/\\,"), max_size=8),
    st.sampled_from(["", "  ", "\t"]),
    st.sampled_from(["\n", "\r\n", "  # a note\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_value_reads_back_however_its_file_is_saved(value, indent, ending, encoding):
    with tempfile.TemporaryDirectory() as folder:
        line = flagfile_text({"dataset": value}).removesuffix("\n")
        (path := Path(folder, "f.cfg")).write_bytes((indent + line + ending).encode(encoding))
        assert read_flagfile(path) == [f"--dataset={value}"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\nseed=3", "line 2: expected --name=value"),
        ("--dataset=é".encode("cp1252"), "not UTF-8"),
        (b"--flagfile=f.cfg", "includes itself"),
        (b"--sed=1", "(in f.cfg)"),
        (b"--seed=1 --tasks=2", "one flag a line"),
    ],
)
def test_a_bad_flagfile_is_explained(content, expected, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.cfg").write_bytes(content)
    assert expected in error_of(main, ["--flagfile=f.cfg"], capsys)


def test_later_flags_override_earlier_ones():
    assert settings("--tasks=2", "--preset=quickstart")["tasks"] == 5
    assert settings("--preset=quickstart", "--tasks", "2")["tasks"] == 2


def test_another_method_keeps_benchmark_and_budget_with_one_note(caplog):
    with caplog.at_level("INFO", "kcl"):
        assert settings("--preset=splitmnist_ccl", "--method=er") == settings(
            "--preset=splitmnist_er"
        )
    assert len(caplog.messages) == 1
    assert "--propagation_weight" in caplog.text
    rival = settings("--preset=cifar100_t10_napa", "--method=pass")
    assert (rival["epochs"], rival["learning_rate"], rival["base_classes"]) == (100, 1e-3, 50)


@pytest.mark.parametrize("order", [1, -1], ids=["after the flagfile", "before it"])
def test_the_note_leaves_out_an_option_that_the_user_gave(order, caplog):
    given = ["--preset=splitcifar10_ccl", "--learning_rate=0.02"][::order]
    with caplog.at_level("INFO", "kcl"):
        assert settings(*given, "--method=er")["learning_rate"] == 0.02
    assert "--propagation_weight" in caplog.text
    assert "--learning_rate" not in caplog.text


@pytest.mark.parametrize(
    ("written_for", "flag", "method", "becomes"),
    [
        ("napa_vq", "classifier=covariance", "er", "head"),
        ("er", "classifier=class_means", "pass", "head"),
        ("er", "classifier=head", "scr", "class_means"),
        ("er", "weight_averaging=0", "er_mkd", 0.01),
    ],
)
def test_another_method_drops_a_flagfiles_value_that_it_would_refuse(
    written_for, flag, method, becomes, tmp_path
):
    (tmp_path / "own.cfg").write_text(f"--dataset=mnist_sample\n--method={written_for}\n--{flag}")
    found = settings(f"--flagfile={tmp_path}/own.cfg", f"--method={method}")
    assert found[flag.partition("=")[0]] == becomes


@pytest.mark.parametrize(("seconds", "notes"), [(-1, 1), (1e9, 0)], ids=["long", "short"])
def test_a_long_run_on_a_cpu_names_the_flagfile_for_one(
    seconds, notes, tiny, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("kcl.engine.callbacks.progress._LONG_RUN_SECONDS", seconds)
    small = ["--pixel_mean=0", "--pixel_std=1", "--tasks=1", "--steps_per_call=1"]
    flags = tiny_flags(tiny, tmp_path / "run", "er")
    assert main([f"--flagfile={ROOT}/flags/splitcifar10_ccl.cfg", *flags, *small]) == 0
    assert capsys.readouterr().err.count("--preset=splitcifar10_ccl_slim") == notes


def test_a_method_and_a_data_set_are_enough(tmp_path):
    results = train(["--method=er", "--dataset=mnist_sample", f"--run_dir={tmp_path}"])
    assert results["class_il"]["average_accuracy"] > 65
    assert {"--buffer_size=200", "--backbone=mlp"} <= set(
        (tmp_path / "flags.cfg").read_text().split()
    )


def test_a_loss_that_is_not_finite_names_step_and_term(tiny, tmp_path, capsys):
    flags = tiny_flags(tiny, tmp_path, "er", "--learning_rate=2e9", "--steps_per_call=100")
    message = error_of(main, flags, capsys, exit_code=1)
    assert "cross_entropy is" in message
    first_bad = int(message.split("at step ")[1].split()[0])
    assert first_bad > 1
    assert message == error_of(
        main, [*flags, "--steps_per_call=1", f"--run_dir={tmp_path}/b"], capsys, 1
    )
    assert not (tmp_path / "results.json").exists()


def test_a_folder_without_a_test_split_holds_some_out(tmp_path):
    folder = write_folder(tmp_path / "data", *digit_arrays(range(4), 10))
    results = train(tiny_flags(folder, tmp_path / "run", "finetune", "--tasks=2"))
    assert results["evaluated_on"] == "validation"
    assert results["tasks"][0] == {"classes": ["0", "1"], "train_count": 16, "test_count": 4}


def test_tuning_never_reads_the_test_split(tiny, tmp_path):
    arrays = dict(np.load(tiny))
    np.savez(tmp_path / "blank.npz", **arrays | {"x_test": 0 * arrays["x_test"]})
    scores = [
        train(tiny_flags(data, tmp_path / data.stem, "finetune", "--validation_fraction=0.3"))[
            "class_il"
        ]
        for data in (tiny, tmp_path / "blank.npz")
    ]
    assert json.dumps(scores[0]) == json.dumps(scores[1])
