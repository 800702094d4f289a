import signal

import pytest

from kcl import sweep
from kcl.sweeping.workers import visible_gpus
from tests.helpers import error_of, finish, results_of, start, tiny_flags, train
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
        ([f"--seeds={','.join(map(str, range(10_001)))}"], "The most is 10,000"),
    ],
)
def test_a_bad_sweep_starts_nothing(flags, message, tmp_path, capsys):
    flags = ["--preset=quickstart", f"--run_dir={tmp_path}", *flags]
    assert message in error_of(sweep.main, flags, capsys)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("listed", "gpus"), [("0, 1", ["0", "1"]), ("", []), ("-1", [])])
def test_workers_get_the_visible_gpus(listed, gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert visible_gpus() == gpus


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


def test_a_signal_saves_the_runs_in_hand_and_leaves_no_worker(tiny, tmp_path, monkeypatch):
    more = ("--epochs=100000", "--checkpoint_minutes=0.02", "--seeds=0,1", "--workers=1")
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    process = start("kcl.sweep", *tiny_flags(tiny, tmp_path, "finetune", *more))
    wait_for_a_new_checkpoint(process, tmp_path / "finetune/seed0")
    process.terminate()
    _, err = finish(process, 128 + signal.SIGTERM)  # its pipes stay open while a worker lives
    assert err.splitlines() == ["stopped: SIGTERM. Run the same command to continue."]
    assert not (tmp_path / "finetune/seed1").exists()
