"""A run: a method taken through a benchmark, from wherever its directory left off."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kcl.backend.startup import refuse_a_forked_process
from kcl.backend.strategies import set_numerics
from kcl.encoders.spec import EncoderSpec
from kcl.engine.callbacks.checkpointing import Checkpointing
from kcl.engine.callbacks.run_callback import RunCallback
from kcl.engine.callbacks.tensorboard import TensorBoard
from kcl.engine.devices import check_fits, connect, with_strategy
from kcl.engine.state import State
from kcl.engine.steps import runner_for
from kcl.engine.teaching import Engine, Pauses
from kcl.errors import InputError, Stopped, through_tf_data
from kcl.experiments.base_task import borrow_backbone, borrow_base_task, lends_only_its_backbone
from kcl.experiments.description import describe
from kcl.experiments.preparation import Loader, prepare_benchmark
from kcl.experiments.run_directory import RunDirectory
from kcl.experiments.scoring import Scores, Scoring
from kcl.learner.fits.model import Model
from kcl.learner.history import extended
from kcl.learner.learner import Learner
from kcl.learner.of_runs import fit_of_run
from kcl.learner.snapshot import Snapshot
from kcl.methods.base import Method
from kcl.methods.building import seeding_global_generators, wrapped
from kcl.methods.variables import (
    Arrays,
    Variables,
    all_variables,
    lasting_variables,
)
from kcl.nn.stored_names import named_variables
from kcl.options.experiment import ExperimentOptions
from kcl.pipelines.datasets.loading import load_named, load_outside
from kcl.pipelines.paths import local_path
from kcl.pipelines.sources import Data, Source
from kcl.pipelines.streams.task_stream import TaskStream
from kcl.store import migrations
from kcl.store.atomic import exclusive, require_folder_renames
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
    experiment = directory.check_settings(experiment)
    run = Run(experiment, load, directory.begun())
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
        require_folder_renames(path)
        directory.begin(run.description)
        board = TensorBoard(directory.tensorboard)
        try:
            run.train([board, *callbacks, Checkpointing(directory.checkpoints, board.flush)])
        except Exception as error:
            if not isinstance(error, Stopped):
                directory.fail(str(error) or type(error).__name__)
            raise
        if not run.method.stop_training:
            run.learner().save(directory.model, overwrite=True)
            run.stored_results = directory.finish(run.results())
        return run


class Run:
    """A state, the benchmark that it is taught, and how far that has come."""

    def __init__(
        self,
        experiment: ExperimentOptions,
        load: Loader = load_named,
        begun: dict[str, Any] | None = None,
    ) -> None:
        """`begun` is the stored description of a run that this one continues."""
        refuse_a_forked_process()
        settings = experiment.run
        execution = experiment.execution
        self.experiment = experiment
        self.cluster = connect(with_strategy(experiment))
        set_numerics(deterministic=execution.deterministic, tf32=execution.tf32)
        check_fits(self.cluster, settings.method, experiment.options)
        if begun is None and settings.init_from:
            begun = self._lender().description()

        method_class = experiment.method.method_class()  # its module may hold the backbone's layers
        with self.cluster.strategy.scope():
            spec = EncoderSpec.of(
                experiment.network,
                experiment.given.backbone,
                experiment.given.custom_objects,
                antialias_positions=begun is None or begun["antialias_positions"],
            )
        prepared = prepare_benchmark(experiment, spec.request, load, begun)
        self.benchmark = prepared.benchmark
        tasks = self.benchmark.tasks
        with self.cluster.strategy.scope():
            encoder = spec.build(tasks[0].train, settings.seed)
            encoder = wrapped(encoder, method_class, experiment.options, settings.seed)
        with self.cluster.strategy.scope(), seeding_global_generators(settings.seed):
            self.state = State.build(
                experiment.method,
                encoder,
                experiment.options,
                self.benchmark.class_names,
                seed=settings.seed,
                precision=settings.precision,
            )
        self.memory = self.state.memory
        if self.memory is not None:
            classes_by_task = [np.union1d(task.classes, task.train.labels) for task in tasks]
            self.memory.share_among(sum(len(classes) for classes in classes_by_task))
        self._outside = self._load_outside_images()

        self.stages = [range(task, task + 1) for task in range(len(tasks))]
        if experiment.options.pools_tasks:
            self.stages = [range(len(tasks))]
        self.planned_steps = {stage: self.stream(stage).steps for stage in self.stages}
        self.runner = runner_for(self.method, execution, self.cluster)
        self.progress = Progress()
        self.stored_results: dict[str, Any] | None = None
        self.description = describe(
            experiment,
            prepared=prepared,
            spec=spec,
            outside=self._outside,
            cluster=self.cluster,
            runner=self.runner,
        )

    @property
    def method(self) -> Method:
        return self.state.method

    def grow_for(self, task: int) -> None:
        """Puts a larger method in place of one that grows, unless it has this task's size."""
        with self.cluster.strategy.scope(), seeding_global_generators(self.state.seed, task):
            self.state.grow_for(task)
        if self.runner.method is not self.method:
            self.runner.take(self.method)

    def _lender(self) -> RunDirectory:
        return RunDirectory(local_path(self.experiment.run.init_from or "", "--init_from"))

    def _load_outside_images(self) -> Data | None:
        name = self.experiment.options.outside_images
        if name is None:
            return None
        return load_outside(
            name,
            self.state.format,
            pixel_range=self.experiment.data.pixel_range,
            data_dir=self.experiment.execution.data_dir,
        )

    def stream(self, stage: range) -> TaskStream:
        source = Source.join([self.benchmark.tasks[task].train for task in stage])
        outside = self._outside.train if self._outside else None
        return self.state.stream(source, task=stage.start, outside=outside)

    @property
    def scoring(self) -> Scoring:
        anytime = bool(self.experiment.run.evaluate_every)
        return Scoring(self.state, self.benchmark, self.progress, anytime)

    @property
    def stages_left(self) -> list[range]:
        return [stage for stage in self.stages if stage.stop > self.progress.tasks_done]

    def train(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        """After `stop_training`, the task in hand is scored but the callbacks do not hear of it."""
        scoring = self.scoring
        watchers = [callback for callback in callbacks if isinstance(callback, RunCallback)]
        pauses = None
        if self.experiment.run.evaluate_every:
            pauses = Pauses(
                every=self.experiment.run.evaluate_every,
                action=lambda at_hand: scoring.within_task(self.stages_left[0], at_hand),
            )
        engine = Engine(self.runner, callbacks, progress=self.progress, pauses=pauses)
        with through_tf_data(), contextlib.ExitStack() as watching:
            for watcher in watchers:
                watching.enter_context(watcher.watching(self))
            for stage in self.stages_left:
                self.grow_for(stage.start)
                with self.method.image_encoder.shared_among(self.cluster.team):
                    self._teach(stage, engine, watchers)
                if self.method.stop_training:
                    return

    def _teach(self, stage: range, engine: Engine, watchers: Sequence[RunCallback]) -> None:
        engine.introduce_method()
        for watcher in watchers:
            watcher.on_task_begin(stage)
        encoder = self.method.image_encoder
        precision = self.method.backbone_precision
        with encoder.watching_for_uncounted_passes(), encoder.frozen_in(precision):
            engine.teach(self.stream(stage), last=stage == self.stages[-1])
        evaluation = self.scoring.after_task(stage)
        if not self.method.stop_training:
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
        cost = self.scoring.cost()
        return self.description | {"timing": timing, "cost": cost} | self.scores()

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.progress, self.state.arrays_of(all_variables(self.method)))

    def restore(self, checkpoint: Checkpoint | None) -> None:
        """Gets ready to train: from the checkpoint, another run's base task, or the start."""
        borrows_backbone = (
            checkpoint is None
            and bool(self.experiment.run.init_from)
            and lends_only_its_backbone(self._lender(), self.experiment.method)
        )
        if checkpoint is not None:
            self.grow_for(int(checkpoint.arrays["tasks_begun"]) - 1)
            variables = all_variables(self.method)
            arrays = migrations.state_arrays(
                checkpoint.arrays, checkpoint.format_version, self.state.entry.name, variables
            )
            self._resume(checkpoint.progress, variables, arrays)
        elif borrows_backbone:
            self._borrow_backbone()
        elif self.experiment.run.init_from:
            variables = lasting_variables(self.method)
            progress, arrays = borrow_base_task(
                self._lender(),
                method=self.experiment.method,
                description=self.description,
                variables=variables,
                tasks_in_first_stage=len(self.stages[0]),
            )
            self._resume(progress, variables, arrays)
        # The weights of our own backbones depend on the seed, so no other run could use theirs.
        pretrained = self.experiment.network.backbone_kind != "built in"
        shared = pretrained and self.experiment.execution.feature_cache
        self.method.image_encoder.cache_features("shared" if shared else "private")
        if self.method.options.loss_classes == "all":
            self.method.declare(range(self.method.capacity))
        if not self.method.tasks_begun:
            self.scoring.before_training()
        if borrows_backbone:  # so the first task goes on from the end of its one phase
            self.method.begin_task(self.stream(self.stages[0]))
            self.progress.phase = 1
        for position in (self.progress.tasks_done, self.progress.phase, self.progress.step):
            if self.cluster.largest(position) != -self.cluster.largest(-position):
                raise InputError(
                    "The workers see different checkpoints. Give them one shared --run_dir."
                )

    def _borrow_backbone(self) -> None:
        variables = dict(named_variables("backbone", self.method.backbone))
        steps, arrays = borrow_backbone(self._lender(), self.description, variables)
        for name, variable in variables.items():
            variable.assign(arrays[name])
        self.method.image_encoder.weights_changed()
        self.progress.borrowed_steps = steps

    def _resume(self, progress: Progress, variables: Variables, arrays: Arrays) -> None:
        self.progress = progress
        self.state.assign(variables, arrays)
        self.method.image_encoder.weights_changed()  # an adapter changes even frozen ones

    def learner(self) -> Learner:
        """It keeps the run's options, except that small updates must not lose short batches."""
        self.method.options = replace(self.method.options, drop_short_batch=False)
        self.state.forget(np.flatnonzero(self.method.learned.numpy() == 0).tolist())
        done = self.benchmark.tasks[: self.progress.tasks_done]
        history = extended(
            [],
            "train",
            new_classes=list(self.state.ids),
            known_classes=[],
            images=sum(len(task.train) for task in done),
        )
        model = Model(**vars(self.state), custom_objects=self.experiment.given.custom_objects)
        encoder = self.method.image_encoder
        with (
            through_tf_data(),
            encoder.uncounted(),
            encoder.frozen_in(self.method.backbone_precision),
        ):
            fit = fit_of_run(
                model,
                tasks=[task.train for task in done],
                first_gave_filters=self.experiment.network.backbone == "patches",
            )
        encoder.cache_features(None)
        snapshot = Snapshot(
            fit=fit,
            network=asdict(self.experiment.network),
            backbone_revision=self.description["backbone_revision"],
            history=history,
            pixel_range=self.experiment.data.pixel_range,
        )
        return Learner(snapshot)
