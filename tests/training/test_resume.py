import errno
import json
import logging
import os
import random
import signal
import time
from collections import Counter

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from kcl import InputError
from kcl.errors import Failure, Stopped
from kcl.train import main
from tests.helpers import (
    Interrupt,
    assert_same_arrays,
    error_of,
    finish,
    last_checkpoint,
    results_of,
    tiny_flags,
    train,
)
from tests.processes import Training, wait_for_a_new_checkpoint

EVERY_CALL = ("--steps_per_call=1", "--checkpoint_minutes=0")


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(tiny_flags(tiny, folder, "er", *EVERY_CALL))
    return folder


def stop(flags, steps=8, number=signal.SIGTERM):
    with pytest.raises(Stopped) as stopped:
        train(flags, Interrupt(steps, number))
    return stopped.value


def assert_ends_like(folder, unbroken):
    assert results_of(folder)["class_il"] == results_of(unbroken)["class_il"]
    assert_same_arrays(last_checkpoint(folder).arrays, last_checkpoint(unbroken).arrays)


def points(folder):
    files = (folder / "tensorboard").glob("events.*")
    events = (event for file in files for event in EventFileLoader(str(file)).Load())
    return Counter(
        (v.tag, e.step) for e in events for v in e.summary.value if "matrix" not in v.tag
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_pruning_keeps_the_base_task_and_the_newest_two(unbroken):
    assert sorted(path.name for path in (unbroken / "checkpoints").iterdir()) == [
        "done00001-step000000000.npz",
        "done00003-step000000005.npz",
        "done00004-step000000000.npz",
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_that_it_came_in(tiny, tmp_path, number):
    before = signal.getsignal(number)
    stopped = stop(tiny_flags(tiny, tmp_path, "er", "--steps_per_call=1"), 3, number)
    assert stopped.exit_code == 128 + number
    assert last_checkpoint(tmp_path).progress.step == 3
    assert signal.getsignal(number) == before


def test_a_truncated_checkpoint_falls_back_and_no_curve_doubles(tiny, tmp_path, unbroken, caplog):
    flags = tiny_flags(tiny, tmp_path, "er", *EVERY_CALL)
    stop(flags)
    newest = max((tmp_path / "checkpoints").iterdir())
    os.truncate(newest, newest.stat().st_size // 2)
    train(flags)
    assert f"{newest} is damaged" in caplog.text
    assert_ends_like(tmp_path, unbroken)
    assert points(tmp_path) == points(unbroken)
    assert set(points(tmp_path).values()) == {1}


def test_a_full_disk_leaves_the_last_checkpoint_whole(tiny, tmp_path, unbroken, monkeypatch):
    flags = tiny_flags(tiny, tmp_path, "er", *EVERY_CALL)
    stop(flags)
    before = contents(tmp_path / "checkpoints")

    def fill_up(file, **arrays):
        file.write(b"PK half of a file")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(Failure, match="No space left"):
        patch.setattr(np, "savez", fill_up)
        train(flags)
    assert contents(tmp_path / "checkpoints") == before
    train(flags)
    assert_ends_like(tmp_path, unbroken)


def test_a_finished_run_is_printed_and_left_alone(tiny, unbroken, capsys):
    before = contents(unbroken)
    assert main(tiny_flags(tiny, unbroken, "er")) == 0
    assert f"{results_of(unbroken)['class_il']['forgetting']:.2f}" in capsys.readouterr().out
    assert contents(unbroken) == before


def test_other_settings_are_refused_and_listed(tiny, unbroken, capsys):
    before = contents(unbroken)
    message = error_of(
        main, tiny_flags(tiny, unbroken, "er", "--seed=1", "--buffer_size=9"), capsys
    )
    assert "seed was 0, is now 1; buffer_size was 200, is now 9" in message
    assert contents(unbroken) == before


def test_changed_data_is_refused(tiny, tmp_path):
    arrays, copy = dict(np.load(tiny)), tmp_path / "data.npz"
    np.savez(copy, **arrays)
    flags = tiny_flags(copy, tmp_path / "run", "er")
    stop(flags, 1)
    arrays["x_train"][0, 0, 0] ^= 1
    np.savez(copy, **arrays)
    with pytest.raises(InputError, match="the data has changed"):
        train(flags)


def test_other_execution_settings_only_warn(tiny, tmp_path, unbroken, caplog):
    stop(tiny_flags(tiny, tmp_path, "er", "--steps_per_call=1"))
    with caplog.at_level(logging.WARNING):
        train(tiny_flags(tiny, tmp_path, "er", "--strategy=mirrored", "--devices=2"))
    assert "replicas was 1, is now 2" in caplog.text
    assert_same_arrays(last_checkpoint(tmp_path).arrays, last_checkpoint(unbroken).arrays, 1e-5)


def test_flags_cfg_reruns_the_run(tmp_path, unbroken):
    train([f"--flagfile={unbroken / 'flags.cfg'}", f"--run_dir={tmp_path}"])
    assert_ends_like(tmp_path, unbroken)


def test_a_folder_of_other_files_is_not_written_to(tiny, tmp_path, capsys):
    (tmp_path / "results.json").write_text("mine")
    assert "no run's" in error_of(main, tiny_flags(tiny, tmp_path), capsys)
    assert contents(tmp_path) == {tmp_path / "results.json": b"mine"}


def test_a_newer_format_is_refused(tiny, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade kcl"):
        train(tiny_flags(tiny, tmp_path))


@pytest.mark.system
def test_ten_kills_end_as_an_unbroken_run(tiny, tmp_path, capsys):
    def flags(name, *more):
        return tiny_flags(tiny, tmp_path / name, "ccl_fp_plus", "--epochs=20", "--threads=1", *more)

    moments, positions = random.Random(0), set()
    for kill in range(10):
        process = Training(flags("killed", *EVERY_CALL))
        try:
            wait_for_a_new_checkpoint(process, tmp_path / "killed")
            if kill == 0:
                process.send_signal(signal.SIGSTOP)  # alive, for as long as this check takes
                assert "Another process" in error_of(main, flags("killed"), capsys)
                process.send_signal(signal.SIGCONT)
            # By progress and not by the clock, so that a fast machine does not finish early.
            for _ in range(moments.randrange(25)):
                wait_for_a_new_checkpoint(process, tmp_path / "killed")
            time.sleep(moments.uniform(0, 0.02))
        finally:
            process.kill()
        finish(process, -signal.SIGKILL)
        positions.add(last_checkpoint(tmp_path / "killed").progress.total_steps)
    assert len(positions) == 10
    train(flags("killed"))
    train(flags("unbroken"))
    assert_ends_like(tmp_path / "killed", tmp_path / "unbroken")


def test_a_run_resumes_exactly_at_every_point_of_a_second_phase(tiny, tmp_path):
    more = ("--classes=4", "--tasks=2", "--buffer_size=12", "--momentum=0.9", "--steps_per_call=1")
    train(tiny_flags(tiny, tmp_path / "unbroken", "eeil", *more))
    flags, positions = tiny_flags(tiny, tmp_path / "broken", "eeil", *more), []
    for total_steps in (11, 12, 14):
        stop(flags, total_steps)
        progress = last_checkpoint(tmp_path / "broken").progress
        positions.append((progress.phase, progress.step))
    assert positions == [(0, 6), (1, 1), (1, 3)]  # the first one's end; within the second; its end
    train(flags)
    assert_ends_like(tmp_path / "broken", tmp_path / "unbroken")
