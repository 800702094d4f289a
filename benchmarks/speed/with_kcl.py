"""Times kcl's steps, with their input pipeline.

    with_kcl.py TASK STEPS [flags of kcl.train]

Each line on stdin trains on the first STEPS batches of that task, counted from 1, and prints the
milliseconds a step. The time includes building the pipeline and updating the memory.
"""

import copy
import sys
from dataclasses import replace

import numpy as np
from rounds import answer

from kcl.backend.startup import import_tensorflow_quietly
from kcl.train import read_experiment

import_tensorflow_quietly()

from kcl.engine.devices import set_threads  # noqa: E402
from kcl.engine.teaching import Engine  # noqa: E402
from kcl.experiments.run import Run  # noqa: E402


def run_before(task: int, flags: list[str]) -> Run:
    """A run whose memory and classes are those at the start of this task."""
    experiment, _ = read_experiment(flags)
    set_threads(experiment)
    run = Run(experiment)
    for stage in run.stages[: task - 1]:
        stream = run.stream(stage)
        run.method.begin_task(stream)
        stream.update_memory()
    return run


def main(task: int, steps: int, flags: list[str]) -> None:
    run = run_before(task, flags)
    whole, begun = run.stream(run.stages[task - 1]), run.method.tasks_begun
    source = whole.source.take(np.arange(steps * whole.batch_size))

    def teach() -> None:
        run.method.tasks_begun = begun
        Engine(run.runner).teach(replace(whole, source=source, memory=copy.deepcopy(whole.memory)))

    answer(teach, steps)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
