"""Choosing a sweep's best settings on validation, to be scored on the test set."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from kcl.experiments.sweeps.grid import Job

VALIDATION_FRACTION = 0.1
# More of these nearly always wins, so each value is a cell of the table and nothing to tune.
_BUDGET = (
    *("buffer_size", "exemplars_per_class", "batch_size", "replay_batch_size"),
    *("protocol", "epochs", "base_epochs"),
)


class Winner(NamedTuple):
    job: Job
    score: str
    mean: float

    def on_test(self, seeds: Sequence[int]) -> list[Job]:
        """With all of the training images."""
        data = replace(self.job.experiment.data, validation_fraction=0.0)
        job = Job(Path("test", self.job.folder), replace(self.job.experiment, data=data))
        return [job.with_seed(seed) for seed in seeds]


def main_scores(results: dict[str, Any]) -> dict[str, Any]:
    return results.get("class_il") or results["domain_il"]


def on_validation(job: Job) -> Job:
    data = job.experiment.data
    data = replace(data, validation_fraction=data.validation_fraction or VALIDATION_FRACTION)
    return replace(job, experiment=replace(job.experiment, data=data))


def winners(jobs: Sequence[Job], results: Mapping[Path, dict[str, Any]]) -> list[Winner]:
    """Picks the best mean for each method, stream, network and budget. Ties go to the first."""
    by_setting: dict[Path, list[Job]] = defaultdict(list)
    for job in jobs:
        by_setting[job.folder.parent].append(job)
    best: dict[tuple, Winner] = {}
    for seeds in by_setting.values():
        experiment = seeds[0].experiment
        records = [results[job.folder] for job in seeds]
        base_task = experiment.data.base_classes
        score = "average_incremental_accuracy" if base_task else "average_accuracy"
        scores = [*map(main_scores, records)]
        score = "average_accuracy" if scores[0][score] is None else score  # as for joint
        rival = Winner(seeds[0], score, fmean(each[score] for each in scores))
        budget = [getattr(experiment.options, name, None) for name in _BUDGET]
        contest = experiment.run.method, experiment.data, experiment.network, *budget
        if contest not in best or rival.mean > best[contest].mean:
            best[contest] = rival
    return list(best.values())
