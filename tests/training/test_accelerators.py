"""What kcl decides for hardware that these tests only pretend to have."""

import json
import os
import subprocess
import sys
from unittest import mock

import keras
import pytest
import tensorflow as tf

from kcl.backend import machine, strategies
from kcl.encoders.backbones import build_backbone
from kcl.engine.devices import with_strategy
from kcl.engine.steps import steps_per_call_by_rule
from kcl.options.network import NetworkOptions
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.streams.reading import rows_per_pass
from kcl.train import main, read_experiment
from tests.helpers import build_run, error_of, finish, results_of, start, tiny_flags, train


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count):
        for name in ("list_physical_devices", "list_logical_devices"):
            real = getattr(tf.config, name)
            monkeypatch.setattr(
                tf.config,
                name,
                lambda kind=None, real=real: ["a"] * count if kind == "GPU" else real(kind),
            )
        details = {"device_name": "Some Card"}
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)

    return pretend


def test_the_device_is_printed_and_a_gpu_that_goes_unused_is_named(
    tiny, tmp_path, monkeypatch, capsys
):
    flags = tiny_flags(tiny, tmp_path, "finetune", "--tasks=1")
    assert main(flags) == 0
    out, err = capsys.readouterr()
    assert "seed 0, on one CPU" in out
    assert "GPU" not in err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert main(flags) == 0
    assert "so it takes the CPU. Install the gpu extra" in capsys.readouterr().err


def test_a_gpu_in_use_is_printed_without_a_warning(gpus, tiny, tmp_path, monkeypatch, capsys):
    gpus(1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert main(tiny_flags(tiny, tmp_path, "finetune", "--tasks=1")) == 0
    out, err = capsys.readouterr()
    assert "on one GPU (Some Card)" in out
    assert "GPU" not in err


@pytest.mark.parametrize(
    ("count", "flags", "expected"),
    [
        (2, ["--preset=splitcifar10_ccl"], "single"),
        (2, ["--preset=splitcifar10_ccl", "--batch_size=128"], "mirrored"),
        (4, ["--preset=splitcifar10_ccl", "--batch_size=128"], "single"),
        (1, ["--preset=splitcifar10_ccl", "--batch_size=128"], "single"),
        (2, ["--preset=splitcifar10_ccl", "--batch_size=128", "--method=gem"], "single"),
    ],
)
def test_auto_takes_several_gpus_only_for_large_shares(count, flags, expected, gpus):
    gpus(count)
    assert with_strategy(read_experiment(flags)[0]).strategy == expected


@pytest.mark.parametrize(("count", "expected"), [(0, "AUTO"), (2, "NCCL")])
def test_workers_with_gpus_ask_for_nccl(count, expected, gpus, monkeypatch):
    gpus(count)
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", strategy := mock.Mock())
    jobs = {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"]}
    config = json.dumps({"cluster": jobs, "task": {"type": "worker", "index": 0}})
    cluster = strategies._multi_worker.__wrapped__(config)
    assert strategy.call_args.kwargs["communication_options"].implementation.name == expected
    assert (cluster.team.shard, cluster.is_chief) == ((1, 2), False)


def test_an_accelerator_gets_longer_calls_and_larger_passes(gpus):
    backbone = build_backbone(NetworkOptions(), ImageFormat(32, 32, 3), seed=0)
    photos = ImageFormat(224, 224, 3)
    assert (steps_per_call_by_rule(backbone, 20), rows_per_pass(photos)) == (1, 16)
    gpus(2)
    assert (steps_per_call_by_rule(backbone, 20), rows_per_pass(photos)) == (69, 256)


def test_a_layer_that_xla_cannot_compile_turns_it_off_or_is_explained(tiny, tmp_path, capsys):
    rotating = [keras.layers.RandomRotation(0.1, seed=0), keras.layers.Flatten()]
    keras.Sequential([keras.Input((8, 8, 1)), *rotating]).save(tmp_path / "net.keras")
    network = f"--backbone={tmp_path / 'net.keras'}", "--input_range=0,1", "--tasks=1"

    def flags(name):
        return [f for f in tiny_flags(tiny, tmp_path / name, "er", *network) if "--xla" not in f]

    assert not train(flags("by rule"))["execution"]["xla"]
    assert "Give --xla=false" in error_of(main, [*flags("forced"), "--xla"], capsys)


@pytest.mark.system
def test_deterministic_is_recorded_and_runs_the_strong_augmentation(tiny, tmp_path, capsys):
    more = "--deterministic", "--tf32=false", "--augmentation=strong", "--tasks=1"
    flags = [f for f in tiny_flags(tiny, tmp_path / "run", "er", *more) if "--xla" not in f]
    assert "Remove --xla" in error_of(main, [*flags, "--xla"], capsys)
    finish(start("kcl.train", *flags, "--onednn=false", "--parallel_ops=3"))
    execution = results_of(tmp_path / "run")["execution"]
    assert (execution["onednn"], execution["parallel_ops"]) == (False, 3)
    assert (execution["deterministic"], execution["xla"], execution["tf32"]) == (True, False, False)
    assert read_experiment([f"--flagfile={tmp_path}/run/flags.cfg"])[0].execution.deterministic


@pytest.mark.parametrize("deterministic", [False, True])
def test_deterministic_avoids_the_fused_kernel_in_inference(deterministic, tiny, monkeypatch):
    monkeypatch.setattr("kcl.backend.tracing.is_deterministic", lambda: deterministic)
    run = build_run([f"--dataset={tiny}", "--backbone=resnet18", "--width=8", "--tasks=1"])
    graph = run.method.image_encoder._traced_embed.graph
    assert ("FusedBatchNormV3" in {op.type for op in graph.get_operations()}) != deterministic


@pytest.mark.parametrize(("given", "expected"), [(None, "true"), ("false", "false")])
@pytest.mark.system
def test_commands_and_workers_take_gpu_memory_as_they_need_it(given, expected):
    name = "TF_FORCE_GPU_ALLOW_GROWTH"
    code = (
        "import multiprocessing, os; from kcl.experiments.sweeps.processes import _serve\n"
        "ours, theirs = multiprocessing.Pipe(); ours.close(); _serve(theirs, None, None)\n"
        f"print(os.environ['{name}'])"
    )
    env = {n: v for n, v in (os.environ | {name: given}).items() if v is not None}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == [
        expected
    ]


def test_a_containers_quota_limits_the_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 3)
    assert machine.usable_cores.__wrapped__() == 3
