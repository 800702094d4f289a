"""What every method must do. A method joins by being registered."""

import copy
import functools
import shutil
import tempfile

import numpy as np
import pytest
import tensorflow as tf

import kcl
from kcl.classifiers.numpy_heads import stored_head
from kcl.engine.callbacks.run_callback import RunCallback
from kcl.learner.learner import snapshot_of
from kcl.methods.variables import all_variables, get_state, lasting_variables
from kcl.options.registry import METHODS
from kcl.store.checkpoints import Checkpoints
from tests.helpers import (
    assert_same_arrays,
    case,
    digits,
    last_checkpoint,
    stored_state,
    tiny_flags,
    train,
)
from tests.learner.conftest import named, new_learner
from tests.methods.kernels import lacking, lacking_kernels

# GEM's quadratic program has an unknown for each task. No image or gradient goes to the host.
ON_THE_HOST = {"gem": {"PyFuncStateless float32"}}


class Watch(RunCallback):
    """Counts each task's traces of the method. Keeps the losses, and a checkpoint in each task."""

    def __init__(self):
        super().__init__()
        self.traces, self.losses, self.calls_before_task, self.steps_before_task = [], [], [], []
        self.checkpoints = {}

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
        start = self.steps_before_task[-1]
        if self.run.progress.total_steps >= start + 7 and start not in self.checkpoints:
            self.checkpoints[start] = copy.deepcopy(self.run.checkpoint())


def assert_numpy_head_is_its_own(method, name):
    features = method.embed_now(digits(range(8), 2, "test")[0])
    head = stored_head(name, vars(method.options), get_state(method, lasting_variables(method)))
    expected = method.logits_now(features)
    np.testing.assert_allclose(head(features), expected, atol=1e-3 * np.abs(expected).max())


def check_contract(flags_for, tmp_path):
    watch = Watch()
    results = train(flags_for(tmp_path / "unbroken"), watch)
    first_task = watch.losses[: watch.calls_before_task[1] if watch.calls_before_task[1:] else None]
    assert np.mean(first_task[-3:]) < 0.95 * np.mean(first_task[:3])
    assert np.isfinite(watch.losses).all()
    assert watch.traces[0] > 0
    assert sum(watch.traces[2:]) == 0

    method, name = watch.run.method, results["settings"]["method"]
    # A GPU cannot hold an int32 variable.
    assert [key for key, each in all_variables(method).items() if each.dtype == "int32"] == []
    assert method.plain_attributes.arrays() == {}
    assert None not in results["cost"].values()
    assert lacking_kernels(watch.run.runner, "GPU") == ON_THE_HOST.get(name, set())
    if method.options.compiles:
        assert lacking_kernels(watch.run.runner, "XLA_GPU_JIT") == set()
    learner = kcl.Learner.load(tmp_path / "unbroken/model", method=name)
    loaded = snapshot_of(learner).model.method
    assert_same_arrays(
        get_state(loaded, lasting_variables(loaded)), get_state(method, lasting_variables(method))
    )
    if name in METHODS:
        assert_numpy_head_is_its_own(loaded, name)
    assert learner.stored_images == len(watch.run.memory or ())
    accuracy = learner.evaluate(digits(range(8), 10, "test")).accuracy
    assert accuracy == pytest.approx(results["class_il"]["final_accuracy"])

    # In the middle of the last task but one that takes steps, and of an epoch.
    Checkpoints(tmp_path / "broken/checkpoints").save(list(watch.checkpoints.values())[-2:][0])
    shutil.copy(tmp_path / "unbroken/run.json", tmp_path / "broken")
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
    "l2p": ["--learning_rate=0.03"],
    "agem": ["--replay_batch_size=100"],
    "fdr": ["--function_distance_weight=5"],
    "ewc": ["--consolidation_weight=100", "--learning_rate=0.03"],
    "si": ["--surrogate_weight=100", "--learning_rate=0.03"],
    "bic": ["--correction_steps=10"],
    "abd": ["--generator_steps=12", "--generator_width=8"],
    "lwf": ["--cross_entropy_classes=new"],
    "ranpac": ["--projection_width=64"],
    "anacp": ["--projection_width=64", "--ridge_penalty=1"],
}


def retained(results):
    """The mean accuracy on the earlier tasks, at the end."""
    return np.mean(results["class_il"]["accuracy_matrix"][-1][:-1])


@pytest.fixture
def needs(own_backbone, outside, transformer):
    """The flags without which a method refuses the tiny run."""
    own = {"muc": [f"--outside_dataset={outside}"], "l2p": transformer}
    return lambda method: own.get(method, own_backbone() if method in ("ssre", "abd") else [])


@functools.cache
def finetuned(tiny, rate, *network):
    folder = tempfile.mkdtemp(dir=tiny.parent)
    return train(tiny_flags(tiny, folder, "finetune", f"--learning_rate={rate}", *network, *BUDGET))


@pytest.mark.parametrize("method", METHODS)
def test_contract(method, tiny, needs, tmp_path):
    more = [*OWN_FLAGS.get(method, []), *needs(method)]
    results = check_contract(
        lambda folder: tiny_flags(tiny, folder, method, *BUDGET, *more), tmp_path
    )
    # A slower learner forgets less, so finetuning gets the same rate of SGD.
    rate = (
        results["settings"]["learning_rate"] if results["settings"]["optimizer"] == "sgd" else 0.1
    )
    rival = finetuned(tiny, rate, *(() if method == "muc" else needs(method)))
    assert method == "finetune" or retained(results) >= retained(rival) + 5


def test_the_registry_knows_an_operation_that_a_gpu_lacks_for_one_type():
    gather = tf.function(lambda rows: tf.gather(rows, [0]))
    of_bytes, of_floats = (tf.TensorSpec([2], dtype) for dtype in (tf.uint8, tf.float32))
    assert lacking(gather.get_concrete_function(of_bytes), "GPU") == {"GatherV2 int32 uint8"}
    assert lacking(gather.get_concrete_function(of_floats), "GPU") == set()


# Those whose loop differs most: replayed rows apart, several gradients, phases, no steps.
TYPICAL = ("derpp", "gem", "eeil", "napa_vq", "ridge", "joint")


@pytest.mark.parametrize("method", [case(method, typical=method in TYPICAL) for method in METHODS])
def test_plain_fit_trains_as_the_engine_does(method, tiny, needs, tmp_path):
    more = [*OWN_FLAGS.get(method, []), *needs(method)]
    train(tiny_flags(tiny, tmp_path / "run", method, "--tasks=2", *more))
    experiment = kcl.Experiment(flagfile=tmp_path / "run/flags.cfg")
    for task in experiment.tasks:
        for dataset in experiment.phases(task):
            history = experiment.model.fit(dataset, verbose=0).history
            assert np.isfinite(history["loss"]).all()
    assert experiment.model.plain_attributes.arrays() == {}
    expected = stored_state(kcl.Learner.load(tmp_path / "run/model"))
    assert_same_arrays(stored_state(experiment.result().learner), expected, 1e-3)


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
        ("fecam", {}, ["predictor/means", "predictor/transformed_means"]),
        ("simplecil", {}, ["predictor/sums", "novelty/means", "novelty/counts"]),
        ("ridge", {}, ["predictor/statistics/counts", "predictor/statistics/means"]),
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
