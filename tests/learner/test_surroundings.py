"""Where a learner runs: forked, without a home, in a bucket, or after an old NumPy."""

import errno
import os
import pwd
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kcl
from kcl.errors import Failure
from kcl.pipelines.paths import cache_home
from kcl.store.checkpoints import read_arrays
from tests.helpers import tiny_flags, train
from tests.learner.conftest import named


def test_another_process_is_told_to_spawn(learner, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(Failure, match="spawn"):
        learner.predict(named([0], 1)[0])


def test_a_user_without_a_home_gets_a_temporary_cache(monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert cache_home().parent.is_dir()
    assert cache_home().is_absolute()


def test_a_run_is_refused_before_training_where_no_folder_can_be_renamed(
    tiny, tmp_path, monkeypatch
):
    replace = os.replace

    def files_only(source, target):
        if Path(source).is_dir():
            raise OSError(errno.EMFILE, "Too many open files")
        replace(source, target)

    monkeypatch.setattr(os, "replace", files_only)
    with pytest.raises(kcl.InputError, match="cannot be renamed"):
        train(tiny_flags(tiny, tmp_path / "run"))
    assert [path.name for path in (tmp_path / "run").iterdir()] in ([], [".lock"])


def test_the_keyword_that_an_old_numpy_stored_is_no_array(tmp_path):
    np.savez(tmp_path / "state.npz", kernel=np.ones(2))
    with (
        zipfile.ZipFile(tmp_path / "state.npz", "a") as archive,
        archive.open("allow_pickle.npy", "w") as entry,
    ):
        np.save(entry, np.array(False))
    assert list(read_arrays(tmp_path / "state.npz")) == ["kernel"]
