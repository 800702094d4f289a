"""A whole experiment in one call."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from kcl.engine.callbacks.progress import RunProgress
from kcl.experiments.keywords import read_keywords
from kcl.experiments.result import Result
from kcl.experiments.run import run_experiment
from kcl.learner.learner import Learner
from kcl.options.flagfiles import for_a_cpu
from kcl.pipelines.paths import local_path


def run(
    *,
    preset: str | None = None,
    flagfile: str | os.PathLike[str] | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: bool = True,
    **options: Any,
) -> Result:
    """Trains a method on a sequence of tasks and scores it, as `kcl train` does.

    Args:
        preset: The name of a flagfile that ships with kcl.
        flagfile: The path of one of your own. It overrides the preset.
        callbacks: Keras callbacks. They hear `on_train_begin` once. `stop_training` ends the run
            after scoring the task in hand, and leaves a run directory unfinished.
        verbose: Show progress, and the scores after each task.
        **options: Any flags of `kcl train`, which override both files. `method` may also be a
            class, and `backbone` a `keras.Model` with `custom_objects`. `dataset` may be a list
            with a `(train, test)` pair for each task, in any form that `Learner.learn` takes.
            With a `run_dir`, the run is recorded there and resumes from it. Without one, only a
            frozen, pretrained backbone's features are written, to the feature cache.

    Returns:
        The scores, the settings and the trained learner.

    Raises:
        InputError: An option or the data cannot be used. Nothing has been trained.

    Example:

    ```python
    result = kcl.run(preset="quickstart", method="er", seed=1)
    print(result.scores["class_il"]["average_accuracy"])
    ```
    """
    experiment = read_keywords({"preset": preset, "flagfile": flagfile} | options)
    run_dir = experiment.execution.run_dir
    path = local_path(run_dir, "run_dir") if run_dir else None
    if verbose:
        flagfiles = [Path(name) for name in (preset, flagfile) if name]
        callbacks = [*callbacks, RunProgress(cpu_preset=for_a_cpu(flagfiles))]
    done = run_experiment(experiment, path, callbacks)
    if path is None or done.progress.tasks_done:
        return Result(done.results(), done.learner())
    # The run had finished before this call, so its learner comes from the folder.
    method = experiment.method
    own_code = {"method": method.method_class()} if method.fingerprints else {}
    custom_objects = experiment.given.custom_objects
    learner = Learner.load(path / "model", custom_objects=custom_objects, **own_code)
    return Result(done.results(), learner)
