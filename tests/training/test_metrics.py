import pytest

from kcl.experiments import metrics
from kcl.experiments.metrics import summarize


def test_both_papers_scores():
    scores = summarize([[80], [90, 70], [60, 75, 50]], test_counts=[200, 100, 100])
    assert scores == {
        "accuracy_matrix": [[80, None, None], [90, 70, None], [60, 75, 50]],
        "average_accuracy": pytest.approx(185 / 3),
        "final_accuracy": 61.25,
        "average_incremental_accuracy": pytest.approx((80 + 250 / 3 + 61.25) / 3),
        "forgetting": (30 - 5) / 2,
        "backward_transfer": (-20 + 5) / 2,
        "stage_accuracy": [80, pytest.approx(250 / 3), 61.25],
        "new_task_accuracy": [80, 70, 50],
        "forgetting_curve": [None, -10, 12.5],
    }


@pytest.mark.parametrize("rows", [[[80]], [None, [80, 60]]])
def test_forgetting_is_missing_and_not_zero_without_earlier_scores(rows):
    scores = summarize(rows, [10] * len(rows))
    assert scores["forgetting"] is scores["backward_transfer"] is None
    assert scores["accuracy_matrix"][-1] == rows[-1]


def test_anytime_and_worst_case_accuracy_of_the_worked_example():
    points = [(5, 0, [60]), (10, 0, [90]), (15, 1, [40, 70]), (20, 1, [70, 80])]
    scores = metrics.anytime_scores(points)
    assert scores["anytime_curve"] == [[5, 60], [10, 90], [15, 55], [20, 75]]
    assert (scores["anytime_accuracy"], scores["worst_case_accuracy"]) == (70, 60)


def test_forward_transfer_of_the_worked_example():
    assert metrics.forward_transfer(ahead=[30, 50], untrained=[10, 14]) == 28
    assert metrics.forward_transfer([], [10, 14]) is None
