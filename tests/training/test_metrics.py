import pytest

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
