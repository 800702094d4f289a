import csv
import os
import signal

import numpy as np
import pytest

from kcl import InputError, report, sweep
from kcl.backend.machine import visible_gpus
from kcl.experiments.reports.comparisons import compare, find_runs
from kcl.experiments.reports.figures import figures_of
from kcl.experiments.sweeps.selection import winners
from kcl.train import read_experiment
from tests.helpers import (
    error_of,
    finish,
    not_on_tensorflow_2_20,
    results_of,
    start,
    tiny_flags,
    train,
)
from tests.processes import wait_for_a_new_checkpoint

CRASHING = """
import os
from kcl.methods.finetune import Finetune

class Crashing(Finetune):
    def begin_task(self, stream):
        os._exit(9)
"""


def planned(*flags):
    _, _, jobs = sweep.read_sweep(["--preset=quickstart", *flags])
    return {job.folder.as_posix(): job.experiment.settings() for job in jobs}


def test_a_varied_or_typed_flag_goes_only_to_the_methods_that_have_it():
    runs = planned(
        *("--vary", "method=finetune, er", "--vary=--buffer_size=200,0500,200"),
        *("--seeds=3,4", "--replay_batch_size", "7"),
    )
    settings = ("finetune", "er/buffer_size=200", "er/buffer_size=500")
    assert list(runs) == [f"{setting}/seed{seed}" for seed in (3, 4) for setting in settings]
    own = runs["er/buffer_size=500/seed4"]
    assert (own["buffer_size"], own["replay_batch_size"], own["seed"]) == (500, 7, 4)


def test_lists_paths_and_presets_can_be_varied():
    runs = planned("--vary=decay_epochs=1 2,3", "--vary=dataset=../a b")
    assert [own["decay_epochs"] for own in runs.values()] == [(1, 2), (3,)]
    assert "ccl_fp_plus/decay_epochs=1,2/dataset=..%2Fa%20b/seed0" in runs
    _, _, jobs = sweep.read_sweep(["--vary=preset=splitmnist_er,rotatedmnist_ccl", "--tasks=2"])
    assert [(job.folder.parts[0], job.experiment.data.tasks) for job in jobs] == [
        ("splitmnist_er", 2),
        ("rotatedmnist_ccl", 2),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary=bufer_size=1,2"], "Did you mean --buffer_size?"),
        (["--vary=buffer_size=200,0"], "at least 1"),
        (["--vary=buffer_size=200,", "500"], "ends in a comma"),
        (["--vary=buffer_size"], "NAME=VALUE"),
        (["--vary"], "NAME=VALUE"),
        (["--vary=method=er,err"], "Did you mean er?"),
        (["--vary=method=er,finetune", "--vary=neighbours=2,3"], "does not apply"),
        (["--vary=tasks=2", "--vary=tasks=5"], "varied twice"),
        (["--vary=seed=1,2"], "--seeds"),
        (["--seed=1"], "--seeds"),
        (["--strategy=mirrored"], "one device"),
        (["--vary=backbone=mlp,resnet-18"], "Did you mean resnet18?"),
        (["--vary=backbone=mlp,own.keras"], "input_range"),
        (["--vary=method=er,gem", "--xla"], "XLA cannot compile gem"),
        ([f"--seeds={','.join(map(str, range(10_001)))}"], "The most is 10,000"),
    ],
)
def test_a_bad_sweep_starts_nothing(flags, message, tmp_path, capsys):
    flags = ["--preset=quickstart", f"--run_dir={tmp_path}", *flags]
    assert message in error_of(sweep.main, flags, capsys)
    assert not any(tmp_path.iterdir())


FOR_ER = "--dataset=mnist_sample\n--method=er\n--learning_rate=0.05\n--mask_absent_classes=true\n"


@pytest.mark.parametrize(
    "content",
    [
        FOR_ER.encode(),
        FOR_ER.replace("\n", "  # réglé\n").encode(),
        FOR_ER.replace("=", '="').replace("\n", '"\n').encode(),
        FOR_ER.encode("utf-8-sig"),
        FOR_ER.encode("utf-16"),
        (FOR_ER + "--seed=5").encode(),
    ],
)
def test_a_sweep_reads_a_flagfile_as_train_does(content, tmp_path):
    (tmp_path / "mine.cfg").write_bytes(content)
    flagfile = ["--flagfile", str(tmp_path / "mine.cfg")]
    _, root, jobs = sweep.read_sweep([*flagfile, "--vary=method=er_mkd,finetune", "--seeds=2"])
    assert [job.experiment.options.learning_rate for job in jobs] == [0.0005, 0.1]
    for job in jobs:
        alone = read_experiment([*flagfile, f"--method={job.folder.parts[0]}", "--seed=2"])
        assert (job.experiment, root / job.folder) == alone


def test_a_flagfile_can_hold_a_whole_sweep(tmp_path):
    (tmp_path / "all.cfg").write_text(FOR_ER + "--seeds=1,2  # two\n--vary=buffer_size=5,9")
    _, _, jobs = sweep.read_sweep([f"--flagfile={tmp_path}/all.cfg", "--vary=epochs=3"])
    assert [job.folder.as_posix() for job in jobs] == [
        f"er/buffer_size={size}/epochs=3/seed{seed}" for seed in (1, 2) for size in (5, 9)
    ]


@pytest.mark.system
def test_a_workers_next_run_gets_its_own_threads(tiny, tmp_path):
    for threads in (1, 3):
        (tmp_path / f"on{threads}.cfg").write_text(f"--threads={threads}\n--epochs={threads}")
    flags = tiny_flags(tiny, tmp_path / "runs", "finetune", "--tasks=1", "--workers=1")
    assert sweep.main([*flags, f"--vary=flagfile={tmp_path}/on1.cfg,{tmp_path}/on3.cfg"]) == 0
    runs = [results_of(tmp_path / f"runs/on{threads}/finetune/seed0") for threads in (1, 3)]
    assert [run["execution"]["threads"] for run in runs] == [1, 3]


@pytest.mark.parametrize(("listed", "gpus"), [("0, 1", ["0", "1"]), ("", []), ("-1", [])])
def test_workers_get_the_visible_gpus(listed, gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert visible_gpus() == gpus


@pytest.mark.system
def test_a_sweep_goes_past_failures_and_then_skips_what_is_finished(
    tiny, tmp_path, monkeypatch, capsys
):
    (tmp_path / "crashing.py").write_text(CRASHING)
    monkeypatch.syspath_prepend(tmp_path)
    flags = [*tiny_flags(tiny, tmp_path / "runs", "er", "--tasks=2"), "--workers=2"]
    varied = "--vary=method=er,crashing:Crashing", "--vary=momentum=0"
    assert sweep.main([*flags, *varied, "--vary=learning_rate=1e9,0.1"]) == 1
    out, err = capsys.readouterr()
    assert "3 of 4 runs failed" in err
    assert "The loss is not finite" in out
    assert out.count("Its process ended with 9") == 2

    finished = tmp_path / "runs/er/momentum=0.0/learning_rate=0.1/seed0"
    alone = train(tiny_flags(tiny, tmp_path / "alone", "er", "--tasks=2"))
    assert results_of(finished)["class_il"] == alone["class_il"]
    again = [*flags, varied[1], "--vary=learning_rate=0.1"]
    assert sweep.main(again) == 0
    assert "1 of them finished" in capsys.readouterr().out
    assert "epochs was 1, is now 2" in error_of(sweep.main, [*again, "--epochs=2"], capsys)


@pytest.mark.system
def test_a_signal_saves_the_runs_in_hand_and_leaves_no_worker(tiny, tmp_path, monkeypatch):
    more = ("--epochs=100000", "--checkpoint_minutes=0.02", "--seeds=0,1", "--workers=1")
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    process = start("kcl.sweep", *tiny_flags(tiny, tmp_path, "finetune", *more))
    wait_for_a_new_checkpoint(process, tmp_path / "finetune/seed0")
    process.terminate()
    _, err = finish(process, 128 + signal.SIGTERM)  # its pipes stay open while a worker lives
    assert err.splitlines() == ["stopped: SIGTERM. Run the same command to continue."]
    assert not (tmp_path / "finetune/seed1").exists()


@pytest.mark.system
def test_the_winner_on_validation_is_scored_on_the_test_set_with_fresh_seeds(
    tiny, tmp_path, capsys
):
    flags = tiny_flags(
        tiny, tmp_path / "runs", "er", "--tasks=1", "--evaluate_every=7", "--workers=1"
    )
    flags += ["--vary=learning_rate=1e-9,0.2", "--seeds=0"]
    assert "must be fresh" in error_of(sweep.main, [*flags, "--test_seeds=0"], capsys)
    assert sweep.main([*flags, "--test_seeds=5,6"]) == 0
    assert "Chosen: er/learning_rate=0.2," in capsys.readouterr().out
    found = {
        path.parent.relative_to(tmp_path / "runs").as_posix(): results_of(path.parent)[
            "evaluated_on"
        ]
        for path in tmp_path.rglob("results.json")
    }
    assert found == {
        "er/learning_rate=1e-09/seed0": "validation",
        "er/learning_rate=0.2/seed0": "validation",
        "test/er/learning_rate=0.2/seed5": "test",
        "test/er/learning_rate=0.2/seed6": "test",
    }
    [tested, _] = compare(find_runs([str(tmp_path / "runs")]))
    assert {"anytime", "by_stored_bytes"} <= {
        p.name for p in figures_of(tested, "average_accuracy")
    }


def test_one_method_can_have_values_of_its_own():
    runs = planned(
        "--vary=method=er,derpp", "--learning_rate=0.2", "--vary=derpp:learning_rate=1,2"
    )
    assert {folder: settings["learning_rate"] for folder, settings in runs.items()} == {
        "er/seed0": 0.2,
        "derpp/learning_rate=1.0/seed0": 1,
        "derpp/learning_rate=2.0/seed0": 2,
    }
    for axis, expected in [("gem:epochs=2", "does not run"), ("er:logit_weight=1", "not apply")]:
        with pytest.raises(InputError, match=expected):
            planned("--vary=method=er,derpp", f"--vary={axis}")


@pytest.mark.system
@not_on_tensorflow_2_20
def test_workers_print_nothing_of_tensorflows(tiny, tmp_path):
    untouched = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    flags = tiny_flags(tiny, tmp_path, "er", "--tasks=1", "--xla=true")
    assert finish(start("kcl.sweep", *flags, env=untouched))[1] == ""


def test_each_buffer_size_gets_a_winner_of_its_own():
    flags = ["--preset=quickstart", "--vary=buffer_size=50,500", "--vary=learning_rate=0.1,0.3"]
    _, _, jobs = sweep.read_sweep(flags)
    accuracies = {(50, 0.1): 60, (50, 0.3): 50, (500, 0.1): 80, (500, 0.3): 90}

    def cell(job):
        return job.experiment.options.buffer_size, job.experiment.options.learning_rate

    results = {
        job.folder: {"class_il": {"average_accuracy": accuracies[cell(job)]}} for job in jobs
    }
    assert [cell(each.job) for each in winners(jobs, results)] == [(50, 0.1), (500, 0.3)]


def test_a_report_shows_failures_class_orders_new_tasks_and_shared_settings(tiny, tmp_path):
    flags = tiny_flags(tiny, tmp_path / "runs", "er", "--tasks=2", "--workers=1", "--seeds=0")
    flags += ["--vary=method=er,finetune,l2p", "--vary=class_order_seed=1,2"]
    assert sweep.main(flags) == 1
    output = tmp_path / "report"
    assert report.main([str(tmp_path / "runs"), f"--output={output}", "--baseline=finetune"]) == 0
    assert (output / "index.html").read_text().count("needs a transformer") == 2

    def rows(name):
        [path] = output.rglob(f"{name}.csv")
        return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))

    def mean(method, score):
        runs = (tmp_path / "runs" / method).rglob("results.json")
        return np.mean([score(results_of(path.parent)["class_il"]) for path in runs])

    er, finetune = (mean(name, lambda s: s["average_accuracy"]) for name in ("er", "finetune"))
    merged = rows("over_class_orders")[1]
    [paired] = rows("paired_over_class_orders")
    figures = merged["Average accuracy over tasks"], paired["Average accuracy over tasks"]
    assert [*map(float, figures)] == pytest.approx([er, er - finetune], abs=1e-3)
    on_new_tasks = mean("er", lambda scores: scores["accuracy_matrix"][1][1])
    assert float(merged["Accuracy on new tasks"]) == pytest.approx(on_new_tasks, abs=1e-3)
    assert "Class-IL accuracy on new tasks" in rows("summary")[0]
    shared = {row["Setting"]: row["Value"] for row in rows("shared_settings")}
    assert (shared["tasks"], "class_order_seed" in shared) == ("2", False)
