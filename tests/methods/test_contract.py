"""What every method must do. A method joins by being registered."""

import numpy as np
import pytest
import tensorflow as tf

import kcl
from kcl.callbacks.base import RunCallback
from kcl.engine.state import get_state, lasting_variables
from kcl.errors import Stopped
from kcl.options.registry import METHODS
from tests.helpers import (
    Interrupt,
    assert_same_arrays,
    digits,
    last_checkpoint,
    tiny_flags,
    train,
)


class Watch(RunCallback):
    """Counts the functions that each task traces around the method, and keeps the losses."""

    def __init__(self):
        super().__init__()
        self.traces, self.losses, self.calls_before_task = [], [], []

    def on_task_begin(self, stage, stream):
        self.traces.append(0)
        self.calls_before_task.append(len(self.losses))
        if len(self.traces) == 1:
            for name in ("loss_terms", "embed", "class_logits"):
                setattr(self.run.method, name, self._counted(getattr(self.run.method, name)))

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
    loaded = learner._knowledge.method
    assert_same_arrays(
        get_state(loaded, lasting_variables(loaded)), get_state(method, lasting_variables(method))
    )
    assert learner.stored_images == len(watch.run.memory or ())
    accuracy = learner.evaluate(digits(range(8), 10, "test")).accuracy
    assert accuracy == pytest.approx(results["class_il"]["final_accuracy"])

    # In the middle of the last task but one that takes steps, and of an epoch.
    steps = [count for count in watch.run.planned_steps.values() if count]
    stop_at = sum(steps[:-2]) + 7
    with pytest.raises(Stopped):
        train(flags_for(tmp_path / "broken"), Interrupt(stop_at))
    assert 0 < last_checkpoint(tmp_path / "broken").progress.step < steps[0]
    resumed = train(flags_for(tmp_path / "broken"))
    assert resumed["class_il"] == results["class_il"]
    assert resumed["timing"]["steps"] == results["timing"]["steps"]
    assert_same_arrays(
        last_checkpoint(tmp_path / "broken").arrays, last_checkpoint(tmp_path / "unbroken").arrays
    )


BUDGET = ("--epochs=4", "--steps_per_call=2")
OWN_FLAGS = {
    "scr": ["--replay_batch_size=1"],  # its loss grows with the batch, which would hide its fall
    "er_mkd": ["--learning_rate=0.003"],  # its default is for thousands of steps, not twenty
}


@pytest.mark.parametrize("method", METHODS)
def test_contract(method, tiny, tmp_path):
    more = OWN_FLAGS.get(method, [])
    check_contract(lambda folder: tiny_flags(tiny, folder, method, *BUDGET, *more), tmp_path)


def test_contract_on_a_backbone_with_batch_norm_and_dropout(tiny, own_backbone, tmp_path):
    more = (
        *own_backbone(dropout=0.1),
        "--optimizer=adam",
        "--learning_rate=0.01",
        "--augmentation=flip",
    )
    check_contract(lambda folder: tiny_flags(tiny, folder, "ccl_fp_plus", *BUDGET, *more), tmp_path)
