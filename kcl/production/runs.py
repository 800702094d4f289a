"""A finished run as a Learner."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from kcl.production.learner import Learner
from kcl.production.state import Features, LearnerState
from kcl.production.updates import event

if TYPE_CHECKING:
    from kcl.experiments.run import Run


def learner_of(run: "Run") -> Learner:
    """It keeps the run's options, except that small updates must not lose their short batches."""
    method, names = run.method, run.benchmark.class_names
    method.options = replace(method.options, drop_short_batch=False)
    taught = event(
        "train",
        new_classes=list(names),
        known_classes=[],
        images=sum(len(task.train) for task in run.benchmark.tasks),
    )
    held_out, network = Features.none(method.feature_width), asdict(run.experiment.network)
    return Learner(
        LearnerState(
            run.experiment.method,
            method,
            run.memory,
            run.format,
            [*names],
            held_out,
            [taught],
            network,
        )
    )
