"""A run: a method taken through a benchmark, from wherever its directory left off."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kcl.callbacks.base import RunCallback
from kcl.callbacks.checkpointing import Checkpointing
from kcl.callbacks.tensorboard import TensorBoard
from kcl.encoders.spec import EncoderSpec
from kcl.engine import environment
from kcl.engine.checkpoints import Checkpoint, Progress
from kcl.engine.evaluation import evaluate
from kcl.engine.migrations import up_to_date
from kcl.engine.steps import runner_for
from kcl.engine.strategies import connect, set_threads
from kcl.engine.tasks import Engine, new_memory, task_stream
from kcl.experiments.base_task import borrow_base_task
from kcl.experiments.benchmarks import Loader, prepare_benchmark
from kcl.experiments.metrics import latest_curves, summarize
from kcl.experiments.run_directory import RunDirectory
from kcl.methods.shared.state import (
    Arrays,
    Variables,
    all_variables,
    get_state,
    lasting_variables,
    set_state,
)
from kcl.options.experiment import Experiment
from kcl.pipelines.datasets import load_named
from kcl.pipelines.errors import InputError
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Source
from kcl.pipelines.stream import TaskStream
from kcl.production.learner import Learner
from kcl.production.state import LearnerState
from kcl.production.updates import event
from kcl.storage import exclusive


def run_experiment(
    experiment: Experiment,
    path: Path,
    callbacks: Sequence[RunCallback] = (),
    load: Loader = load_named,
) -> dict[str, Any] | None:
    """Start, continue or just read a run. Returns its results; None on a worker but the chief."""
    directory = RunDirectory(path)
    directory.check_settings(experiment)
    run = Run(experiment, load)
    cluster = run.cluster
    busy = f"Another process is running in {path}. Wait for it, or give another --run_dir."
    lock = exclusive(path, busy) if cluster.is_chief else contextlib.nullcontext()
    with lock, cluster.explaining_lost_workers():
        directory.check_settings(experiment)  # again, now that no one else can begin here
        directory.check_inputs(run.description["fingerprints"])
        finished = directory.results()
        if cluster.largest(finished is not None):
            return finished if cluster.is_chief else None
        run.restore(directory)
        checkpointing = Checkpointing(directory.checkpoints)
        if not cluster.is_chief:
            run.train([checkpointing])
            return None
        directory.begin(run.description)
        run.train([TensorBoard(directory.tensorboard), *callbacks, checkpointing])
        run.learner().save(directory.model, overwrite=True)
        return directory.finish(run.results())


class Run:
    def __init__(self, experiment: Experiment, load: Loader = load_named) -> None:
        threads, cluster = set_threads(experiment), connect(experiment.execution)
        self.experiment, self.cluster = experiment, cluster
        options, seed = experiment.options, experiment.run.seed
        cluster.check_fits(experiment.run.method, options)
        with cluster.strategy.scope():
            spec = EncoderSpec.from_options(experiment.network)
        self.benchmark, fingerprint, evaluated_on = prepare_benchmark(
            experiment, spec.request, load
        )
        tasks, classes = self.benchmark.tasks, len(self.benchmark.class_names)
        with cluster.strategy.scope():
            encoder = spec.build(tasks[0].train.format, seed)
            self.method = experiment.method.method_class()(
                encoder, options, classes, seed, experiment.run.precision
            )
        self.memory = new_memory(self.method)
        if self.memory is not None:
            self.memory.share_among(sum(len(task.classes) for task in tasks))
        self.stages = self.method.stages(len(tasks))
        self.planned_steps = {stage: self.stream(stage).steps for stage in self.stages}
        self.runner = runner_for(self.method, experiment.execution, cluster)
        self.progress = Progress()
        self.description: dict[str, Any] = {
            "settings": experiment.settings(),
            "fingerprints": {"data": fingerprint, "backbone": spec.fingerprint}
            | experiment.method.fingerprints,
            "evaluated_on": evaluated_on,
            "tasks": [
                {
                    "classes": [self.benchmark.class_names[label] for label in task.classes],
                    "train_count": len(task.train),
                    "test_count": len(task.test),
                }
                for task in tasks
            ],
            "execution": {
                "strategy": cluster.name,
                "replicas": cluster.replicas,
                "xla": self.runner.xla,
                "onednn": os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1",
                **threads,
                "steps_per_call": self.runner.steps_per_call,
                "short_batches_skipped": self.runner.static_shapes,
            },
            "versions": environment.versions(),
            "hardware": environment.hardware(),
        }

    def stream(self, stage: range) -> TaskStream:
        source = Source.join([self.benchmark.tasks[task].train for task in stage])
        return task_stream(self.method, source, stage.start, self.memory)

    def train(self, callbacks: Sequence[RunCallback]) -> None:
        progress = self.progress
        engine = Engine(self.runner, callbacks, progress)
        if self.method.options.protocol == "online":
            self.method.declare(range(self.method.capacity))
        with contextlib.ExitStack() as open_callbacks:
            for callback in callbacks:
                open_callbacks.enter_context(callback.watching(self))
            for stage in self.stages:
                if stage.stop <= progress.tasks_done:
                    continue
                for callback in callbacks:
                    callback.on_task_begin(stage)
                engine.teach(self.stream(stage), last=stage == self.stages[-1])
                evaluation = evaluate(self.method, self.benchmark, stage.stop)
                for scenario, row in evaluation.accuracies.items():
                    unscored = [None] * (len(stage) - 1)
                    progress.accuracies.setdefault(scenario, []).extend([*unscored, row])
                progress.tasks_done = stage.stop
                for callback in callbacks:
                    callback.on_task_end(stage, evaluation)

    def scores(self) -> dict[str, dict[str, Any]]:
        counts = [len(task.test) for task in self.benchmark.tasks]
        return {name: summarize(rows, counts) for name, rows in self.progress.accuracies.items()}

    def curves(self) -> dict[str, float]:
        counts = [len(task.test) for task in self.benchmark.tasks]
        parts = (latest_curves(*scenario, counts) for scenario in self.progress.accuracies.items())
        return {tag: value for part in parts for tag, value in part.items()}

    def results(self) -> dict[str, Any]:
        timing = {"train_seconds": self.progress.train_seconds, "steps": self.progress.total_steps}
        return self.description | {"timing": timing} | self.scores()

    def checkpoint(self) -> Checkpoint:
        arrays = get_state(self.method, all_variables(self.method))
        return Checkpoint(
            self.progress, arrays | ({} if self.memory is None else self.memory.state())
        )

    def restore(self, directory: RunDirectory) -> None:
        checkpoint, settings = directory.checkpoints.newest(), self.experiment.run
        if checkpoint is not None:
            variables = all_variables(self.method)
            progress, arrays, version = checkpoint
            self._resume(
                progress, variables, up_to_date(arrays, version, settings.method, variables)
            )
        elif settings.init_from:
            variables = lasting_variables(self.method)
            lender = RunDirectory(local_path(settings.init_from, "--init_from"))
            progress, arrays = borrow_base_task(
                lender, self.description, variables, len(self.stages[0])
            )
            self._resume(progress, variables, arrays)
        for position in (self.progress.tasks_done, self.progress.phase, self.progress.step):
            if self.cluster.largest(position) != -self.cluster.largest(-position):
                raise InputError(
                    "The workers see different checkpoints. Give them one shared --run_dir."
                )

    def _resume(self, progress: Progress, variables: Variables, arrays: Arrays) -> None:
        self.progress = progress
        set_state(self.method, variables, arrays)
        if self.memory is not None:
            self.memory.restore(arrays)

    def learner(self) -> Learner:
        """It keeps the run's options, except that small updates must not lose short batches."""
        self.method.options = replace(self.method.options, drop_short_batch=False)
        names, images = self.benchmark.class_names, sum(len(t.train) for t in self.benchmark.tasks)
        state = LearnerState.around(self.experiment.method, self.method)
        return Learner(
            replace(
                state,
                memory=self.memory,
                names=[*names],
                history=[event("train", new_classes=[*names], known_classes=[], images=images)],
                network=asdict(self.experiment.network),
            )
        )
