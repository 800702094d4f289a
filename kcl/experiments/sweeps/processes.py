"""Processes that each import TensorFlow once and then take one run after another."""

import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from kcl.backend.startup import import_tensorflow_quietly, warn_of_unusable_gpu
from kcl.errors import Failure, InputError, Stopped
from kcl.options.experiment import ExperimentOptions
from kcl.options.registry import import_user_code


class Outcome(NamedTuple):
    run_dir: Path
    results: dict[str, Any] | None
    error: str = ""


@dataclass
class _Worker:
    gpu: str | None
    process: Any = None
    pipe: Any = None
    run_dir: Path = Path()
    fixed: tuple = ()  # what TensorFlow settles once in a process

    def start(self, run_dir: Path, experiment: ExperimentOptions) -> None:
        execution = experiment.execution
        pools = experiment.thread_pools()
        fixed = (execution.onednn, pools, execution.deterministic, execution.tf32)
        if self.process is not None and fixed != self.fixed:
            self.pipe.close()
            self.process.join()
        self.fixed = fixed
        if self.process is None or not self.process.is_alive():
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, self.gpu, execution.onednn))
            self.process.start()
            theirs.close()
        self.run_dir = run_dir
        self.pipe.send((run_dir, experiment))

    def outcome(self) -> Outcome:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Outcome(self.run_dir, None, f"Its process ended with {self.process.exitcode}.")


def run_all(
    runs: dict[Path, ExperimentOptions], count: int, gpus: Sequence[str]
) -> Iterator[Outcome]:
    """Outcomes as they come. However this ends, the runs in hand are saved first."""
    workers = [_Worker(gpus[index % len(gpus)] if gpus else None) for index in range(count)]
    waiting = deque(runs.items())
    idle = list(workers)
    busy: dict[Any, _Worker] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                worker = idle.pop()
                worker.start(*waiting.popleft())
                busy[worker.pipe] = worker
            for pipe in wait(list(busy)):
                idle.append(busy.pop(pipe))
                yield idle[-1].outcome()
    finally:
        started = [worker.process for worker in workers if worker.process is not None]
        for process in started:
            process.terminate()
        for process in started:
            process.join()


def _serve(pipe: Connection, gpu: str | None, onednn: bool | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # between runs, the sweep says when to stop
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    import_tensorflow_quietly(onednn)
    warn_of_unusable_gpu()
    import keras

    from kcl.engine.devices import set_threads
    from kcl.experiments.run import run_experiment
    from kcl.pipelines.datasets.loading import load_named

    load = functools.lru_cache(maxsize=2)(load_named)
    with contextlib.suppress(EOFError, ConnectionError, Stopped):
        while True:
            run_dir, experiment = pipe.recv()
            try:
                for module in experiment.execution.import_module:
                    import_user_code(module)
                set_threads(experiment)
                outcome = Outcome(run_dir, run_experiment(experiment, run_dir, load=load).results())
            except Stopped:
                raise
            except (InputError, Failure, OSError) as error:
                outcome = Outcome(run_dir, None, str(error))
            except Exception:  # a fault in one method must not cost the other runs
                outcome = Outcome(run_dir, None, traceback.format_exc())
            pipe.send(outcome)
            keras.backend.clear_session(free_memory=False)
            gc.collect()
