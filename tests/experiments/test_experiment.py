"""kcl.Experiment. The contract suite checks its loop for every method."""

import numpy as np
import pytest

import kcl


def test_tasks_come_once_and_in_order_and_can_be_scored_from_within(small):
    experiment = kcl.Experiment(**small, method="er", classifier="class_means", class_order_seed=1)
    first, second, *_ = experiment.tasks
    assert (second.index, second.classes) == (1, ("1", "6"))
    for refused in (experiment.evaluate, experiment.result, lambda: [*experiment.phases(second)]):
        with pytest.raises(kcl.InputError):
            refused()
    for dataset in experiment.phases(first):
        experiment.model.fit(dataset, verbose=0)
    for dataset in experiment.phases(second):
        experiment.model.fit(dataset, verbose=0)
        assert len(experiment.evaluate()["class_il"]["accuracy_matrix"]) == 2
        with pytest.raises(kcl.InputError, match="has not ended"):
            next(experiment.phases(second))
    assert len(experiment.evaluate()["class_il"]["accuracy_matrix"]) == 2


def test_fit_follows_the_schedule(small):
    options = small | {"tasks": 1, "method": "finetune", "epochs": 3, "decay_epochs": [1, 2]}
    experiment = kcl.Experiment(**options)
    for dataset in experiment.phases(experiment.tasks[0]):
        experiment.model.fit(dataset, verbose=0)
    np.testing.assert_allclose(experiment.model.optimizer.learning_rate, 0.001)
    assert experiment.result().scores == kcl.run(**options).scores
