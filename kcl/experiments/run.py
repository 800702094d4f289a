"""A run: a method taken through a benchmark, from wherever its directory left off."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kcl.backend import environment
from kcl.backend.strategies import numerics_in_use, set_numerics, threads_in_use
from kcl.encoders.spec import EncoderSpec
from kcl.engine.callbacks.checkpointing import Checkpointing
from kcl.engine.callbacks.run_callback import RunCallback
from kcl.engine.callbacks.tensorboard import TensorBoard
from kcl.engine.devices import check_fits, connect, with_strategy
from kcl.engine.phases import new_memory, task_stream
from kcl.engine.steps import runner_for
from kcl.engine.teaching import Engine, Pauses
from kcl.errors import InputError, through_tf_data
from kcl.experiments.base_task import borrow_base_task
from kcl.experiments.preparation import Loader, prepare_benchmark
from kcl.experiments.run_directory import RunDirectory
from kcl.experiments.scoring import Scores, Scoring
from kcl.learner.learner import Learner
from kcl.learner.learner_state import LearnerState
from kcl.learner.updates import event
from kcl.methods.variables import (
    Arrays,
    Variables,
    all_variables,
    get_state,
    lasting_variables,
    set_state,
)
from kcl.options.experiment import ExperimentOptions
from kcl.pipelines.datasets.loading import load_named, load_outside
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.task_stream import TaskStream
from kcl.store import migrations
from kcl.store.atomic import exclusive
from kcl.store.checkpoints import Checkpoint, Progress


def run_experiment(
    experiment: ExperimentOptions,
    path: Path | None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    load: Loader = load_named,
) -> "Run":
    """Start, continue or just read a run. Without a path, nothing is written."""
    if path is None:
        run = Run(experiment, load)
        run.restore(None)
        run.train(callbacks)
        return run
    directory = RunDirectory(path)
    directory.check_settings(experiment)
    run = Run(experiment, load, directory.description())
    cluster = run.cluster
    busy = f"Another process is running in {path}. Wait for it, or give another --run_dir."
    lock = exclusive(path, busy) if cluster.is_chief else contextlib.nullcontext()
    with lock, cluster.explaining_lost_workers():
        directory.check_settings(experiment)  # again, now that no one else can begin here
        directory.check_inputs(run.description["fingerprints"])
        run.stored_results = directory.results()
        if cluster.largest(run.stored_results is not None):
            return run
        run.restore(directory.checkpoints.newest())
        if not cluster.is_chief:
            run.train([Checkpointing(directory.checkpoints)])
            return run
        directory.begin(run.description)
        board = TensorBoard(directory.tensorboard)
        run.train([board, *callbacks, Checkpointing(directory.checkpoints, board.flush)])
        if not run.method.stop_training:
            run.learner().save(directory.model, overwrite=True)
            run.stored_results = directory.finish(run.results())
        return run


class Run:
    def __init__(
        self,
        experiment: ExperimentOptions,
        load: Loader = load_named,
        begun: dict[str, Any] | None = None,
    ) -> None:
        """`begun` is the stored description of a run that this one continues."""
        cluster, given = connect(with_strategy(experiment)), experiment.given
        set_numerics(
            deterministic=experiment.execution.deterministic, tf32=experiment.execution.tf32
        )
        self.experiment, self.cluster = experiment, cluster
        options, seed = experiment.options, experiment.run.seed
        check_fits(cluster, experiment.run.method, options)
        with cluster.strategy.scope():
            spec = EncoderSpec.of(experiment.network, given.backbone, given.custom_objects)
        if begun is None and (lender := experiment.run.init_from):
            begun = RunDirectory(local_path(lender, "--init_from")).description()
        self.benchmark, fingerprint, evaluated_on, held_out = prepare_benchmark(
            experiment, spec.request, load, begun
        )
        tasks, classes = self.benchmark.tasks, len(self.benchmark.class_names)
        with cluster.strategy.scope():
            encoder = spec.build(tasks[0].train, seed)
            self.method = experiment.method.method_class()(
                encoder, options, classes, seed, experiment.run.precision
            )
        fingerprints = {"data": fingerprint, "backbone": spec.fingerprint}
        self._outside = None
        if name := options.outside_images:
            where = experiment.data.pixel_range, experiment.execution.data_dir
            outside = load_outside(name, encoder.format, *where)
            self._outside, fingerprints["outside_dataset"] = outside.train, outside.fingerprint
        self.memory = new_memory(self.method)
        if self.memory is not None:
            self.memory.share_among(sum(len(np.union1d(t.classes, t.train.labels)) for t in tasks))
        self.stages = [range(task, task + 1) for task in range(len(tasks))]
        if options.pools_tasks:
            self.stages = [range(len(tasks))]
        self.planned_steps = {stage: self.stream(stage).steps for stage in self.stages}
        self.runner = runner_for(self.method, experiment.execution, cluster)
        self.progress = Progress()
        self.stored_results: dict[str, Any] | None = None
        self.description: dict[str, Any] = {
            "settings": experiment.settings(),
            "fingerprints": fingerprints | experiment.method.fingerprints,
            "evaluated_on": evaluated_on,
            "held_out_splits": list(held_out),
            "image_format": asdict(encoder.format),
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
                "onednn": {"0": False, "1": True}.get(os.environ.get("TF_ENABLE_ONEDNN_OPTS", "")),
                **numerics_in_use(),
                **threads_in_use(),
                "steps_per_call": self.runner.steps_per_call,
                "short_batches_skipped": self.runner.static_shapes,
            },
            "versions": environment.versions(),
            "hardware": environment.hardware(),
        }

    def stream(self, stage: range) -> TaskStream:
        source = Source.join([self.benchmark.tasks[task].train for task in stage])
        return task_stream(self.method, source, stage.start, self.memory, self._outside)

    @property
    def scoring(self) -> Scoring:
        anytime = bool(self.experiment.run.evaluate_every)
        return Scoring(self.method, self.benchmark, self.progress, anytime)

    @property
    def stages_left(self) -> list[range]:
        return [stage for stage in self.stages if stage.stop > self.progress.tasks_done]

    def train(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        """After `stop_training`, the task in hand is scored but the callbacks do not hear of it."""
        every, scoring = self.experiment.run.evaluate_every, self.scoring
        watchers = [callback for callback in callbacks if isinstance(callback, RunCallback)]
        pauses = every and Pauses(every, lambda at_hand: scoring.within_task(stage, at_hand))
        engine = Engine(self.runner, callbacks, self.progress, pauses or None)
        with through_tf_data(), contextlib.ExitStack() as watching:
            watching.enter_context(self.method.image_encoder.shared_among(self.cluster.team))
            for watcher in watchers:
                watching.enter_context(watcher.watching(self))
            for stage in self.stages_left:
                for watcher in watchers:
                    watcher.on_task_begin(stage)
                engine.teach(self.stream(stage), last=stage == self.stages[-1])
                evaluation = scoring.after_task(stage)
                if self.method.stop_training:
                    return
                for watcher in watchers:
                    watcher.on_task_end(stage, evaluation)

    def scores(self) -> Scores:
        return self.scoring.scores()

    def curves(self) -> dict[str, float]:
        return self.scoring.curves()

    def results(self) -> dict[str, Any]:
        """What results.json holds."""
        if self.stored_results is not None:
            return self.stored_results
        timing = {"train_seconds": self.progress.train_seconds, "steps": self.progress.total_steps}
        cost = self.scoring.cost(self.memory)
        return self.description | {"timing": timing, "cost": cost} | self.scores()

    def checkpoint(self) -> Checkpoint:
        arrays = get_state(self.method, all_variables(self.method))
        return Checkpoint(
            self.progress, arrays | ({} if self.memory is None else self.memory.state())
        )

    def restore(self, checkpoint: Checkpoint | None) -> None:
        """Get ready to train: from the checkpoint, another run's base task, or the start."""
        settings = self.experiment.run
        if checkpoint is not None:
            variables = all_variables(self.method)
            progress, arrays, version = checkpoint
            self._resume(
                progress,
                variables,
                migrations.state_arrays(arrays, version, settings.method, variables),
            )
        elif settings.init_from:
            variables = lasting_variables(self.method)
            lender = RunDirectory(local_path(settings.init_from, "--init_from"))
            progress, arrays = borrow_base_task(
                lender, self.experiment.method, self.description, variables, len(self.stages[0])
            )
            self._resume(progress, variables, arrays)
        # The weights of our own backbones depend on the seed, so no other run could use theirs.
        network, execution = self.experiment.network, self.experiment.execution
        shared = execution.feature_cache and network.backbone_kind != "built in"
        self.method.image_encoder.cache_features("shared" if shared else "private")
        if self.method.options.protocol == "online":
            self.method.declare(range(self.method.capacity))
        if not self.method.tasks_begun:
            self.scoring.before_training()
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
        self.method.image_encoder.cache_features(None)
        learned, tasks = self.method.learned.numpy() > 0, self.benchmark.tasks
        names = [n if learned[i] else None for i, n in enumerate(self.benchmark.class_names)]
        for label in np.flatnonzero(~learned):
            self.method.forget(label)
        images = sum(len(task.train) for task in tasks[: self.progress.tasks_done])
        trained = event(
            "train", new_classes=[*filter(None, names)], known_classes=[], images=images
        )
        return Learner(
            replace(
                LearnerState.around(self.experiment.method, self.method),
                memory=self.memory,
                names=names,
                history=[trained],
                untraced=frozenset(np.flatnonzero(learned).tolist()),
                network=asdict(self.experiment.network),
                custom_objects=self.experiment.given.custom_objects,
            )
        )
