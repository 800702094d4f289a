"""What a run measures, and when."""

from dataclasses import dataclass
from typing import Any

from kcl.engine.evaluation import Evaluation, accuracy_ahead, evaluate, in_mid_task
from kcl.engine.state import State
from kcl.experiments import metrics
from kcl.methods.variables import lasting_variables
from kcl.pipelines.benchmarks.tasks import Benchmark
from kcl.pipelines.sources import Source
from kcl.store.checkpoints import Progress

Scores = dict[str, dict[str, Any]]  # by scenario


@dataclass(frozen=True)
class Scoring:
    """It keeps all that it measures in `progress`, which checkpoints hold."""

    state: State
    benchmark: Benchmark
    progress: Progress
    anytime: bool

    def before_training(self) -> None:
        if "domain_il" in self.benchmark.scenarios:
            later = self.benchmark.tasks[1:]
            self.progress.untrained = [
                accuracy_ahead(self.state.method, task.test) for task in later
            ]

    def within_task(self, stage: range, at_hand: Source) -> None:
        with in_mid_task(self.state.method, at_hand):
            self._add_point(evaluate(self.state.method, self.benchmark, stage.stop))

    def after_task(self, stage: range) -> Evaluation:
        progress = self.progress
        evaluation = evaluate(self.state.method, self.benchmark, stage.stop)
        if self.anytime:
            self._add_point(evaluation)
        for scenario, row in evaluation.accuracies.items():
            unscored = [None] * (len(stage) - 1)  # tasks that were trained together with the last
            progress.accuracies.setdefault(scenario, []).extend([*unscored, row])
        progress.per_class = evaluation.per_class
        progress.tasks_done = stage.stop
        if len(progress.ahead) < len(progress.untrained) and len(stage) == 1:
            progress.ahead.append(
                accuracy_ahead(self.state.method, self.benchmark.tasks[stage.stop].test)
            )
        return evaluation

    def _add_point(self, evaluation: Evaluation) -> None:
        moment = [self.progress.lifetime_steps, self.progress.tasks_done]
        for scenario, row in evaluation.accuracies.items():
            points = self.progress.anytime.setdefault(scenario, [])
            if points and points[-1][:2] == moment:  # a task's end that falls on a pause
                points.pop()
            points.append([*moment, row])

    def scores(self) -> Scores:
        progress = self.progress
        scores = {}
        for scenario, rows in progress.accuracies.items():
            scores[scenario] = metrics.summarize(rows, self._test_counts)
            scores[scenario]["per_class_accuracy"] = progress.per_class.get(scenario)
            if scenario in progress.anytime:
                scores[scenario] |= metrics.anytime_scores(progress.anytime[scenario])
            if scenario == "domain_il":
                transfer = metrics.forward_transfer(progress.ahead, progress.untrained)
                scores[scenario]["forward_transfer"] = transfer
                scores[scenario]["accuracy_before_task"] = list(progress.ahead)
                scores[scenario]["accuracy_before_training"] = list(progress.untrained)
        return scores

    def curves(self) -> dict[str, float]:
        curves: dict[str, float] = {}
        for scenario, rows in self.progress.accuracies.items():
            curves |= metrics.latest_curves(scenario, rows, self._test_counts)
        return curves

    def cost(self) -> dict[str, int | None]:
        arrays = self.state.arrays_of(lasting_variables(self.state.method))
        forward, backward = self.progress.passes or (None, None)
        return {
            "stored_bytes": sum(array.nbytes for array in arrays.values()),
            "forward_passes": forward,
            "backward_passes": backward,
        }

    @property
    def _test_counts(self) -> list[int]:
        return [len(task.test) for task in self.benchmark.tasks]
