"""What every method must do. A method joins by being registered."""

import numpy as np
import pytest
import tensorflow as tf

import kcl
from kcl.callbacks.base import RunCallback
from kcl.errors import Stopped
from kcl.methods.shared.state import get_state, lasting_variables
from kcl.options.registry import METHODS, find_method
from kcl.production.state import LearnerState
from kcl.production.store import Store
from tests.helpers import (
    Interrupt,
    assert_same_arrays,
    digits,
    last_checkpoint,
    stored_state,
    tiny_flags,
    train,
)
from tests.production.conftest import named, new_learner


class Watch(RunCallback):
    """Counts the functions that each task traces around the method, and keeps the losses."""

    def __init__(self):
        super().__init__()
        self.traces, self.losses, self.calls_before_task, self.steps_before_task = [], [], [], []

    def on_task_begin(self, stage):
        self.traces.append(0)
        self.steps_before_task.append(self.run.progress.total_steps)
        self.calls_before_task.append(len(self.losses))
        if len(self.traces) == 1:
            method = self.run.method
            parts = (method, "update"), (method, "class_logits"), (method.image_encoder, "embed")
            for owner, name in parts:
                setattr(owner, name, self._counted(getattr(owner, name)))

    def _counted(self, function):
        def counted(*arguments):
            self.traces[-1] += tf.inside_function()
            return function(*arguments)

        return counted

    def on_train_batch_end(self, batch, logs):
        self.losses.append(logs["loss"])


def check_contract(flags_for, tmp_path):
    watch = Watch()
    results = train(flags_for(tmp_path / "unbroken"), watch)
    first_task = watch.losses[: watch.calls_before_task[1] if watch.calls_before_task[1:] else None]
    assert np.mean(first_task[-3:]) < 0.95 * np.mean(first_task[:3])
    assert np.isfinite(watch.losses).all()
    assert watch.traces[0] > 0
    assert sum(watch.traces[2:]) == 0

    method, name = watch.run.method, results["settings"]["method"]
    learner = kcl.Learner.load(tmp_path / "unbroken/model", method=name)
    loaded = LearnerState.read(
        Store(tmp_path / "unbroken/model").version(), find_method(name)
    ).method
    assert_same_arrays(
        get_state(loaded, lasting_variables(loaded)), get_state(method, lasting_variables(method))
    )
    assert learner.stored_images == len(watch.run.memory or ())
    accuracy = learner.evaluate(digits(range(8), 10, "test")).accuracy
    assert accuracy == pytest.approx(results["class_il"]["final_accuracy"])

    # In the middle of the last task but one that takes steps, and of an epoch.
    starts = sorted({*watch.steps_before_task} - {results["timing"]["steps"]})
    stop_at = starts[-2:][0] + 7
    with pytest.raises(Stopped):
        train(flags_for(tmp_path / "broken"), Interrupt(stop_at))
    assert 0 < last_checkpoint(tmp_path / "broken").progress.step < 10
    resumed = train(flags_for(tmp_path / "broken"))
    assert resumed["class_il"] == results["class_il"]
    assert resumed["timing"]["steps"] == results["timing"]["steps"]
    assert_same_arrays(
        last_checkpoint(tmp_path / "broken").arrays, last_checkpoint(tmp_path / "unbroken").arrays
    )
    return results


BUDGET = ("--epochs=4", "--steps_per_call=2")
OWN_FLAGS = {
    "scr": ["--replay_batch_size=1"],  # its loss grows with the batch, which would hide its fall
    "er_mkd": ["--learning_rate=0.003"],  # its default is for thousands of steps, not twenty
}


# These keep too little to show in class-IL, as in the papers, so they are judged within tasks.
WEAK = ("finetune", "ewc", "lwf", "fdr")


def retained(results):
    """The first task's accuracy at the end."""
    scenario = "task_il" if results["settings"]["method"] in WEAK else "class_il"
    return results[scenario]["accuracy_matrix"][-1][0]


@pytest.mark.parametrize("method", METHODS)
def test_contract(method, tiny, tmp_path):
    more = OWN_FLAGS.get(method, [])
    results = check_contract(
        lambda folder: tiny_flags(tiny, folder, method, *BUDGET, *more), tmp_path
    )
    assert (retained(results) > 0) != (method == "finetune")


def test_contract_on_a_backbone_with_batch_norm_and_dropout(tiny, own_backbone, tmp_path):
    more = (
        *own_backbone(dropout=0.1),
        "--optimizer=adam",
        "--learning_rate=0.01",
        "--augmentation=flip",
    )
    check_contract(lambda folder: tiny_flags(tiny, folder, "ccl_fp_plus", *BUDGET, *more), tmp_path)


@pytest.mark.parametrize(
    ("method", "options", "statistics"),
    [
        ("finetune", {}, ["head/kernel", "head/bias"]),
        ("ucir", {}, ["head/kernel"]),
        ("napa_vq", {}, ["head/vectors", "prototypes/means", "prototypes/sizes", "graph/edges"]),
        ("icarl", {}, ["predictor/sums", "old_head/kernel"]),
        ("fecam", {}, ["predictor/means", "predictor/transformed_means", "predictor/centres"]),
        ("er", {"classifier": "covariance"}, ["predictor/scatters", "predictor/whitenings"]),
    ],
)
def test_forget_removes_a_classs_statistics_and_no_others(method, options, statistics):
    learner = new_learner(method, min_steps=5, **options)
    learner.learn(named(range(2), 8))
    learner.learn(named([2], 8))
    before = stored_state(learner)
    learner.forget(learner.class_names[0])
    after = stored_state(learner)
    for name in statistics:
        assert (after[name][0] != before[name][0]).any(), name
        kept = np.s_[1:, 1:] if name == "graph/edges" else np.s_[1:]
        np.testing.assert_array_equal(after[name][kept], before[name][kept])
