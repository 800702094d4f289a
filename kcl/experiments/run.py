"""A run: a method taken through a benchmark, from wherever its directory left off."""

import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from kcl.callbacks.base import Clock, RunCallback
from kcl.callbacks.checkpointing import Checkpointing
from kcl.callbacks.tensorboard import TensorBoard
from kcl.encoders.networks import EncoderSpec
from kcl.engine import environment
from kcl.engine.checkpoints import Checkpoint, Progress
from kcl.engine.evaluation import evaluate
from kcl.engine.loop import new_memory, task_stream, train_task
from kcl.engine.state import all_variables, get_state, lasting_variables, set_state
from kcl.engine.steps import StepRunner, has_convolutions, steps_per_call_by_rule
from kcl.engine.strategies import Cluster, connect, set_threads
from kcl.experiments.base_task import borrow_base_task
from kcl.experiments.benchmarks import Loader, prepare_benchmark
from kcl.experiments.metrics import summarize
from kcl.experiments.run_directory import RunDirectory
from kcl.options.experiment import Experiment
from kcl.pipelines.datasets import load_named
from kcl.pipelines.errors import InputError
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Source
from kcl.pipelines.stream import TaskStream
from kcl.production.runs import learner_of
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
        directory.check_inputs(run.description)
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
        learner_of(run).save(directory.model, overwrite=True)
        return directory.finish(run.results())


class Run:
    def __init__(self, experiment: Experiment, load: Loader = load_named) -> None:
        threads, cluster = set_threads(experiment), connect(experiment.execution)
        self.experiment, self.cluster = experiment, cluster
        options, seed = experiment.options, experiment.run.seed
        _check_cluster(experiment, cluster)
        with cluster.strategy.scope():
            spec = EncoderSpec.from_options(experiment.network)
        self.benchmark, fingerprint, evaluated_on = prepare_benchmark(
            experiment, spec.request, load
        )
        tasks, classes = self.benchmark.tasks, len(self.benchmark.class_names)
        self.format = tasks[0].train.format
        with cluster.strategy.scope():
            backbone = spec.build(self.format, seed)
            self.method = experiment.method.method_class()(
                backbone, options, classes, seed, experiment.run.precision
            )
        self.memory = new_memory(options, self.format)
        if self.memory is not None:
            self.memory.share_among(sum(len(task.classes) for task in tasks))
        self.stages = self.method.stages(len(tasks))
        self.planned_steps = {stage: self.stream(stage).steps for stage in self.stages}
        self.runner = self._make_runner()
        self.progress = Progress()
        self.description: dict[str, Any] = {
            "settings": experiment.settings(),
            "fingerprints": {"data": fingerprint, "backbone": spec.fingerprint},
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

    def _make_runner(self) -> StepRunner:
        execution, backbone = self.experiment.execution, self.method.backbone
        rows = self.method.options.rows_per_step
        steps = execution.steps_per_call or steps_per_call_by_rule(backbone, rows)
        if self.cluster.name != "single":
            if execution.xla:
                logging.getLogger("kcl").info(f"--xla has no effect under {self.cluster.name}.")
            return StepRunner(self.method, steps, False, self.cluster.name == "tpu")
        # On a CPU, XLA's convolutions are slower than oneDNN's.
        by_rule = bool(tf.config.list_physical_devices("GPU")) or not has_convolutions(backbone)
        by_rule &= self.method.options.compiles
        return StepRunner(self.method, steps, by_rule if execution.xla is None else execution.xla)

    def stream(self, stage: range) -> TaskStream:
        source = Source.join([self.benchmark.tasks[task].train for task in stage])
        return task_stream(self.method, source, stage.start, self.memory)

    def train(self, callbacks: Sequence[RunCallback]) -> None:
        progress = self.progress
        if self.method.options.protocol == "online":
            self.method.declare(range(self.method.capacity))
        with contextlib.ExitStack() as open_callbacks:
            for callback in callbacks:
                open_callbacks.enter_context(callback.watching(self))
            for stage in self.stages:
                if stage.stop <= progress.tasks_done:
                    continue
                stream = self.stream(stage)
                self.planned_steps[stage] = stream.steps  # stored images may have lengthened it
                for callback in callbacks:
                    callback.on_task_begin(stage, stream)
                train_task(self.runner, stream, [Clock(progress), *callbacks], progress.step)
                evaluation = evaluate(self.method, self.benchmark, stage.stop)
                for scenario, row in evaluation.accuracies.items():
                    unscored = [None] * (len(stage) - 1)
                    progress.accuracies.setdefault(scenario, []).extend([*unscored, row])
                progress.tasks_done, progress.step = stage.stop, 0
                for callback in callbacks:
                    callback.on_task_end(stage, evaluation)

    def scores(self) -> dict[str, dict[str, Any]]:
        counts = [len(task.test) for task in self.benchmark.tasks]
        return {name: summarize(rows, counts) for name, rows in self.progress.accuracies.items()}

    def results(self) -> dict[str, Any]:
        timing = {"train_seconds": self.progress.train_seconds, "steps": self.progress.total_steps}
        return self.description | {"timing": timing} | self.scores()

    def checkpoint(self) -> Checkpoint:
        arrays = get_state(self.method, all_variables(self.method))
        return Checkpoint(
            self.progress, arrays | ({} if self.memory is None else self.memory.state())
        )

    def restore(self, directory: RunDirectory) -> None:
        checkpoint = directory.checkpoints.newest()
        variables = all_variables(self.method)
        if checkpoint is None and self.experiment.run.init_from:
            variables = lasting_variables(self.method)
            lender = RunDirectory(local_path(self.experiment.run.init_from, "--init_from"))
            shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
            checkpoint = borrow_base_task(lender, self.description, shapes, len(self.stages[0]))
        if checkpoint is not None:
            self.progress = checkpoint.progress
            set_state(self.method, variables, checkpoint.arrays)
            if self.memory is not None:
                self.memory.restore(checkpoint.arrays)
        position = self.progress.tasks_done * 2**32 + self.progress.step
        if self.cluster.largest(position) != -self.cluster.largest(-position):
            raise InputError(
                "The workers see different checkpoints. Give them one shared --run_dir."
            )


def _check_cluster(experiment: Experiment, cluster: Cluster) -> None:
    replicas, rows = cluster.replicas, experiment.options.rows_per_step
    if replicas > 1 and not experiment.options.runs_on_replicas:
        raise InputError(
            f"{experiment.run.method} cannot run on several replicas. Use --strategy=single."
        )
    if cluster.name == "tpu" and rows % replicas:
        size = experiment.options.batch_size - rows % replicas
        nearest = " or ".join(str(n) for n in (size, size + replicas) if n > 0)
        raise InputError(
            f"A TPU needs equal shards, and {rows} images a step do not divide among {replicas} "
            f"replicas. Set --batch_size to {nearest}."
        )
