"""Real `kcl.train` processes that skip the imports, by forking from a server that has done them."""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from kcl.train import main

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["kcl.experiments.run", "kcl.cli.run_summary", __name__])


def _train(flags, env, folder):
    os.environ.update(env)
    for number in (1, 2):
        os.dup2(os.open(Path(folder, str(number)), os.O_WRONLY | os.O_CREAT), number)
    sys.exit(main(flags))


class Training:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, flags, **env):
        self._folder = tempfile.TemporaryDirectory()
        self._process = CONTEXT.Process(
            target=_train, args=(flags, env, self._folder.name), daemon=True
        )
        self._process.start()
        self.kill, self.terminate = self._process.kill, self._process.terminate

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def communicate(self, timeout):
        self._process.join(timeout)
        return tuple(Path(self._folder.name, number).read_text() for number in "12")


def wait_for_a_new_checkpoint(process, folder):
    def newest():
        return max(folder.glob("checkpoints/*.npz"), default=None)

    before = newest()
    while newest() == before:
        assert process.returncode is None, process.communicate(0)
        time.sleep(0.005)
