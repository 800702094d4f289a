"""A run that is open to a loop of the user's own."""

import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from kcl.engine.evaluation import in_mid_task
from kcl.engine.phases import end_task, phase_streams
from kcl.errors import InputError
from kcl.experiments.keywords import read_keywords
from kcl.experiments.result import Result
from kcl.experiments.run import Run
from kcl.experiments.scoring import Scores
from kcl.methods.base import Method
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class Task:
    """One of `Experiment.tasks`.

    Attributes:
        index: Its place in the sequence, from 0.
        classes: The names of the classes that it is scored on.
    """

    index: int
    classes: tuple[str, ...]


class Experiment:
    """The run that `kcl.run` makes, for you to train with `model.fit`.

    It trains on one device, writes nothing, and scores after each task.

    Args:
        preset: As in `kcl.run`.
        flagfile: As in `kcl.run`.
        **options: As in `kcl.run`, without `run_dir`, `evaluate_every` and `strategy`.

    Attributes:
        model: The method, a compiled `keras.Model`. One that grows is another for each task.
        tasks: Those to train, in order, each with an `index` and its `classes`. `joint` has one.

    Example:

    ```python
    experiment = kcl.Experiment(preset="quickstart", method="er")
    for task in experiment.tasks:
        for dataset in experiment.phases(task):
            experiment.model.fit(dataset)
        print(experiment.evaluate()["class_il"]["average_accuracy"])
    ```
    """

    def __init__(
        self,
        *,
        preset: str | None = None,
        flagfile: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        alone = {"run_dir": None, "evaluate_every": None, "strategy": "single"}
        for name in (name for name in alone if options.get(name, alone[name]) != alone[name]):
            raise InputError(f"{name} needs kcl's own loop. Remove it, or call kcl.run.")
        run = Run(read_keywords({"preset": preset, "flagfile": flagfile} | options | alone))
        run.restore(None)
        self._run = run
        self._in_hand: TaskStream | None = None
        names = run.benchmark.class_names
        tasks = run.benchmark.tasks
        self._stages = {
            Task(
                stage.start, tuple(dict.fromkeys(names[c] for t in stage for c in tasks[t].classes))
            ): stage
            for stage in run.stages_left
        }
        self.tasks = tuple(self._stages)

    @property
    def model(self) -> Method:
        return self._run.method

    def phases(self, task: Task) -> Iterator[tf.data.Dataset]:
        """Begins a task, and ends it when the loop over its phases does.

        Args:
            task: The next one of `tasks`.

        Yields:
            The batches of each phase that has any: all of its epochs, with their replayed images
                and their schedule of learning rates.
        """
        run = self._run
        if self._in_hand is not None:
            raise InputError("The task before has not ended. Let its loop over phases run out.")
        if [self._stages.get(task)] != run.stages_left[:1]:
            raise InputError("Take each of experiment.tasks once, and in order.")
        stage = self._stages[task]
        run.grow_for(stage.start)
        self._in_hand = stream = run.stream(stage)
        for phase in phase_streams(self.model, stream, run.progress):
            if phase.steps:
                yield phase.batches()
        end_task(self.model, stream)
        run.scoring.after_task(stage)
        self._in_hand = None

    def evaluate(self) -> Scores:
        """Scores the tasks so far. Within a task, the last row is the model as it stands.

        Returns:
            The scores of each scenario, as in `Result.scores`.
        """
        run = self._run
        if self._in_hand is None:
            if not run.progress.tasks_done:
                raise InputError("There is nothing to score before the first task. Train it first.")
            return run.scores()
        provisional = replace(run.scoring, progress=copy.deepcopy(run.progress))
        with in_mid_task(self.model, self._in_hand.at_hand()):
            provisional.after_task(run.stages_left[0])
        return provisional.scores()

    def result(self) -> Result:
        """After the last task: what `kcl.run` would return, without the count of passes."""
        run = self._run
        if run.stages_left:
            raise InputError("Some tasks are still to train. evaluate() gives the scores so far.")
        run.progress.passes = None
        return Result(run.results(), run.learner())
