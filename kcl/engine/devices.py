"""Choosing the devices and the threads of a run."""

import os
from dataclasses import replace

from kcl.backend import strategies
from kcl.backend.startup import warn_host_of_unusable_gpu
from kcl.errors import InputError
from kcl.options.execution import ExecutionOptions
from kcl.options.experiment import ExperimentOptions
from kcl.options.methods import MethodOptions

# Replicas cost XLA, the fused BatchNorm, and six all-reduces a BatchNorm layer in every step.
_LEAST_ROWS_PER_GPU = 64


def with_strategy(experiment: ExperimentOptions) -> ExecutionOptions:
    """Its execution options, with a strategy in place of auto."""
    execution = experiment.execution
    if execution.strategy != "auto":
        return execution
    if os.environ.get("TF_CONFIG", "{}") != "{}":
        return replace(execution, strategy="multi_worker")
    gpus = strategies.gpu_count()
    pays_off = gpus > 1 and experiment.options.rows_per_step >= gpus * _LEAST_ROWS_PER_GPU
    if pays_off and experiment.options.runs_on_replicas:
        return replace(execution, strategy="mirrored")
    return replace(execution, strategy="single")


def connect(execution: ExecutionOptions) -> strategies.Cluster:
    warn_host_of_unusable_gpu()
    return strategies.connect(execution.strategy, devices=execution.devices, tpu=execution.tpu)


def check_fits(cluster: strategies.Cluster, method: str, options: MethodOptions) -> None:
    if cluster.replicas > 1 and not options.runs_on_replicas:
        raise InputError(f"{method} cannot run on several replicas. Use --strategy=single.")


def set_threads(experiment: ExperimentOptions) -> None:
    """For the whole process, and only until TensorFlow first computes."""
    threads, parallel_ops = experiment.thread_pools()
    if with_strategy(experiment).strategy != "single" or strategies.gpu_count():
        parallel_ops = 0  # TensorFlow's choice, since replicas wait for each other and must all run
    strategies.set_thread_pools(threads=threads, parallel_ops=parallel_ops)
