import json
import signal
import socket
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from kcl import InputError
from kcl.engine.callbacks.run_callback import RunCallback
from kcl.engine.devices import connect
from kcl.engine.steps import StepRunner
from kcl.methods.variables import all_variables, get_state
from kcl.options.execution import ExecutionOptions
from kcl.options.methods import MethodOptions
from kcl.train import main
from tests.helpers import (
    assert_same_arrays,
    begin,
    build_run,
    error_of,
    finish,
    last_checkpoint,
    results_of,
    start,
    tiny_flags,
    train,
)
from tests.processes import Training, wait_for_a_new_checkpoint

MIRRORED = ("--strategy=mirrored", "--devices=2")
# Tasks of 46 images in batches of 9 end with a single image, which leaves one replica empty.
UNEVEN = ("--classes=4", "--tasks=2", "--batch_size=9", "--weight_decay=0.001")
PLAIN_SGD = ("--optimizer=sgd", "--learning_rate=0.003")  # Adam would magnify rounding

pytestmark = pytest.mark.system


def start_workers(flags):
    with socket.socket() as first, socket.socket() as second:
        for listener in (first, second):
            listener.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}

    def worker(index):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        return Training(flags, TF_CONFIG=json.dumps(config))

    return [worker(0), worker(1)]


def finish_workers(workers, exit_code=0):
    try:
        return [finish(worker, exit_code)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.parametrize("method", ["er", "ccl_fp_plus", "napa_vq"])
def test_the_device_count_does_not_change_the_weights(method, tiny, own_backbone, tmp_path):
    more = (*own_backbone(), *UNEVEN, *(PLAIN_SGD if method == "napa_vq" else ()))
    chief, other = finish_workers(
        start_workers(tiny_flags(tiny, tmp_path / "workers", method, *more))
    )
    assert "Results:" in chief
    assert other == ""
    assert len(list(tmp_path.glob("workers/tensorboard/events.*"))) == 1
    train(tiny_flags(tiny, tmp_path / "single", method, *more))
    train(tiny_flags(tiny, tmp_path / "mirrored", method, *more, *MIRRORED))
    for name in ("mirrored", "workers"):
        assert results_of(tmp_path / name)["execution"]["replicas"] == 2
        assert_same_arrays(
            last_checkpoint(tmp_path / name).arrays,
            last_checkpoint(tmp_path / "single").arrays,
            1e-4,
        )


@pytest.mark.parametrize("method", ["finetune", "derpp"])  # the second keeps state for each slot
def test_an_empty_replica_counts_each_image_once(method, tiny, own_backbone, tmp_path):
    states = []
    for strategy in ((), MIRRORED):
        run = build_run(tiny_flags(tiny, tmp_path, method, *own_backbone(), *UNEVEN, *strategy))
        assert [call.stream_rows for call in run.stream(range(1)).calls()][-1] == 1
        run.train([])
        states.append(run.checkpoint().arrays)
    assert_same_arrays(*states, 1e-5)


def test_workers_stop_together_and_resume_after_one_is_killed(tiny, tmp_path):
    def flags(name):
        more = ("--classes=4", "--tasks=2", "--epochs=40", "--learning_rate=0.01")
        return tiny_flags(tiny, tmp_path / name, "er", *more, "--steps_per_call=1")

    folder, saving = tmp_path / "workers", "--checkpoint_minutes=0"
    workers = start_workers([*flags("workers"), saving])
    wait_for_a_new_checkpoint(workers[0], folder)
    workers[1].terminate()
    finish_workers(workers, 128 + signal.SIGTERM)

    workers = start_workers([*flags("workers"), saving])
    wait_for_a_new_checkpoint(workers[0], folder)
    workers[1].kill()
    finish(workers[1], -signal.SIGKILL)
    assert "Restart all workers" in finish(workers[0], 1)[1]
    assert not (folder / "results.json").exists()

    chief, _ = finish_workers(start_workers(flags("workers")))
    assert "Continuing after" in chief
    train(flags("single"))
    assert_same_arrays(
        last_checkpoint(folder).arrays, last_checkpoint(tmp_path / "single").arrays, 1e-4
    )


@pytest.mark.parametrize("config", ["", "{broken", '{"cluster": {"worker": []}}'])
def test_a_bad_tf_config_is_explained(config, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TF_CONFIG", config)
    flags = tiny_flags(tiny, tmp_path, "er", "--strategy=multi_worker")
    assert "valid TF_CONFIG" in error_of(main, flags, capsys)


def test_a_method_that_cannot_use_replicas_says_so(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(MethodOptions, "runs_on_replicas", False)
    with pytest.raises(InputError, match="cannot run on several replicas"):
        train(tiny_flags(tiny, tmp_path / "run", "finetune", *MIRRORED))
    assert not (tmp_path / "run").exists()


@pytest.fixture
def mock_tpu(monkeypatch):
    tpu = mock.Mock()
    tpu.TPUStrategy.return_value = connect(
        ExecutionOptions(strategy="mirrored", devices=2)
    ).strategy
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", tpu.Resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", tpu.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", tpu.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", tpu.TPUStrategy)
    return tpu


def test_tpu_wiring(mock_tpu, tiny, tmp_path):
    results = train(tiny_flags(tiny, tmp_path, "er", "--strategy=tpu", "--tpu=my-tpu"))
    resolver = mock_tpu.Resolver.return_value
    assert mock_tpu.mock_calls == [
        mock.call.Resolver(tpu="my-tpu"),
        mock.call.connect(resolver),
        mock.call.initialize(resolver),
        mock.call.TPUStrategy(resolver),
    ]
    assert results["execution"]["short_batches_skipped"]
    # The last task has four full batches and a short one.
    assert last_checkpoint(tmp_path).arrays["optimizer/network/0"] == 4


def test_a_tpu_is_never_probed_for(mock_tpu, tiny, tmp_path, capsys):
    assert "--tpu=" in error_of(main, tiny_flags(tiny, tmp_path, "er", "--strategy=tpu"), capsys)
    assert mock_tpu.mock_calls == []


def test_a_tpu_takes_a_batch_that_does_not_divide(mock_tpu, tiny, own_backbone, tmp_path):
    states = []
    for strategy in ((), ("--strategy=tpu", "--tpu=x")):
        run = build_run(tiny_flags(tiny, tmp_path, "derpp", *own_backbone(), *UNEVEN, *strategy))
        run.runner.static_shapes = True
        run.train([])
        states.append(run.checkpoint().arrays)
    assert_same_arrays(*states, 1e-5)


def test_the_cards_flagfile_takes_static_steps_on_eight_devices_as_on_one():
    finish(start("tests.training.eight_devices", "--width=8"))


def test_each_worker_reads_only_its_own_rows(tiny, tmp_path):
    def reads(launch, name):
        flags = tiny_flags(tiny, tmp_path / name, "pass", "--augmentation=flip", *PLAIN_SGD)
        outputs = launch([*flags, "--tasks=2", "--import_module=tests.training.counted_reads"])
        return [output.count("read an image") for output in outputs]

    [alone] = reads(lambda flags: finish_workers([Training(flags)]), "single")
    counts = reads(lambda flags: finish_workers(start_workers(flags)), "workers")
    assert sum(counts) == alone
    assert max(counts) < 0.56 * alone
    one, two = (results_of(tmp_path / name) for name in ("single", "workers"))
    assert (one["class_il"], one["cost"]) == (two["class_il"], two["cost"])
    arrays = (last_checkpoint(tmp_path / name).arrays for name in ("single", "workers"))
    assert_same_arrays(*arrays, 1e-4)


def test_a_pass_between_steps_is_shared_among_the_devices(tiny, own_backbone, tmp_path):
    one, two = (
        build_run(tiny_flags(tiny, tmp_path, "er", *own_backbone(), *more))
        for more in ((), MIRRORED)
    )
    encoder, source, shards = two.method.image_encoder, one.benchmark.tasks[0].train, []
    embed = encoder.embed
    encoder.embed = lambda images: shards.append(images.shape[0]) or embed(images)
    expected = one.method.image_encoder.embed_all(source)
    np.testing.assert_allclose(encoder.embed_all(source), expected, atol=1e-6)
    assert (len(shards), sum(shards)) == (8, 46)  # parts of 2, 4, 8 and 32, each in halves


@pytest.mark.parametrize("method", ["ccl_fp_plus", "napa_vq"])
def test_a_later_step_compiles_under_xla_with_static_shapes(method, tiny, own_backbone, tmp_path):
    states = []
    for xla in (False, True):
        run = build_run(tiny_flags(tiny, tmp_path, method, *own_backbone(), *PLAIN_SGD))
        for stage in run.stages[:2]:
            begin(run.method, stream := run.stream(stage))
        run.method.teacher.variables[0].assign(0.5 * run.method.teacher.variables[0])
        batches = next(iter(stream.stacked_batches(start=1, most_steps=2)))
        StepRunner(run.method, 3, xla, static_shapes=xla)(batches, usual=True)
        states.append(get_state(run.method, all_variables(run.method)))
    assert_same_arrays(*states, 1e-4)


class Losses(RunCallback):
    def __init__(self):
        super().__init__()
        self.by_task = []

    def on_task_begin(self, stage):
        self.by_task.append([])

    def on_train_batch_end(self, batch, logs):
        self.by_task[-1].append(logs["loss"])


def test_mixed_precision_with_two_optimizers_tracks_float32(tiny, own_backbone, tmp_path):
    def losses_in(precision):
        more = ("--classes=4", "--tasks=2", "--epochs=10", "--steps_per_call=1", *PLAIN_SGD)
        # Under NA-PA, one edge flipped by rounding changes every later draw of a partner.
        # And at the paper's rate, the coding vectors of so small a task swing about chaotically.
        more += ("--prototype_augmentation=gaussian", "--coding_learning_rate=0.02")
        run = build_run(
            tiny_flags(
                tiny, tmp_path, "napa_vq", *own_backbone(), *more, f"--precision={precision}"
            )
        )
        run.train([losses := Losses()])
        assert all(np.isfinite(array).all() for array in run.checkpoint().arrays.values())
        assert {layer.compute_dtype for layer in run.method._flatten_layers()} == {"float32"}
        return np.array(losses.by_task)

    expected = losses_in("float32")
    assert expected.shape == (2, 50)
    for precision in ("mixed_bfloat16", "mixed_float16"):
        actual = losses_in(precision)
        assert (actual != expected).any()
        np.testing.assert_allclose(actual[:, -10:].mean(1), expected[:, -10:].mean(1), rtol=0.05)


@pytest.mark.parametrize("strategy", [(), MIRRORED])
def test_an_overflow_skips_both_optimizers_and_halves_the_scale(
    strategy, tiny, own_backbone, tmp_path
):
    more = (*own_backbone(), "--precision=mixed_float16", *strategy)
    run = build_run(tiny_flags(tiny, tmp_path, "napa_vq", *more))
    begin(run.method, stream := run.stream(range(1)))
    run.method.optimizer_groups.loss_scale.scale.assign(2.0**30)
    before = run.checkpoint().arrays
    run.runner(next(iter(stream.stacked_batches())), True)
    assert_same_arrays(run.checkpoint().arrays, before | {"loss_scale/0": 2.0**29})


def test_the_same_devices_get_one_strategy_however_they_are_asked_for():
    counted, unset = (connect(ExecutionOptions(strategy="mirrored", devices=n)) for n in (2, None))
    assert counted.strategy is unset.strategy
