"""Where a run computes: the tf.distribute strategy, and the CPU's threads."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

from kcl.backend.environment import gpu_names, threads_by_rule
from kcl.backend.machine import usable_cores
from kcl.backend.workers import Workers
from kcl.encoders.encoder import Encoder
from kcl.errors import Failure, InputError, first_line
from kcl.options.experiment import ExecutionOptions, ExperimentOptions
from kcl.options.methods import MethodOptions
from kcl.pipelines.streams.reading import Shard

# Replicas cost XLA, the fused BatchNorm, and six all-reduces a BatchNorm layer in every step.
_LEAST_ROWS_PER_GPU = 64


@dataclass(frozen=True)
class Cluster:
    name: str
    strategy: tf.distribute.Strategy
    team: Workers = field(default_factory=Workers)

    @property
    def is_chief(self) -> bool:
        return self.team.shard.worker == 0

    @property
    def workers(self) -> int:
        return self.team.shard.workers

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def __str__(self) -> str:
        gpus = gpu_names()
        kind = "TPU core" if self.name == "tpu" else "GPU" if gpus else "CPU"
        devices = f"{self.replicas} {kind}s" if self.replicas > 1 else f"one {kind}"
        devices += f" ({gpus[0]})" if kind == "GPU" else ""
        return devices + (f" of {self.workers} workers" if self.workers > 1 else "")

    def largest(self, number: int) -> int:
        """The largest number that any worker gives. All wait here until all have come."""
        return int(self.team.gather(np.array(number, np.int64)).max())

    def check_fits(self, method: str, options: MethodOptions) -> None:
        if self.replicas > 1 and not options.runs_on_replicas:
            raise InputError(f"{method} cannot run on several replicas. Use --strategy=single.")

    @contextlib.contextmanager
    def sharing_out(self, encoder: Encoder) -> Iterator[None]:
        """In here, each worker reads and embeds only its own rows. So all must do the same."""
        encoder.workers = self.team
        try:
            yield
        finally:
            encoder.workers = Workers()

    @contextlib.contextmanager
    def explaining_lost_workers(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            if self.workers == 1 or "ollective" not in error.message:
                raise
            raise Failure(
                f"Lost contact with another worker ({type(error).__name__}). "
                "Restart all workers to continue from the last checkpoint."
            ) from error


def set_threads(experiment: ExperimentOptions) -> None:
    """For the whole process, and only until TensorFlow first computes."""
    options, pools = with_strategy(experiment), tf.config.threading
    threads, parallel = threads_by_rule(experiment.network)
    if options.strategy != "single" or tf.config.list_physical_devices("GPU"):
        parallel = 0  # replicas wait for each other, and must all be running
    with contextlib.suppress(RuntimeError):
        pools.set_intra_op_parallelism_threads(options.threads or threads)
    with contextlib.suppress(RuntimeError):
        pools.set_inter_op_parallelism_threads(parallel and (options.parallel_ops or parallel))


def threads_in_use() -> dict[str, int]:
    """0 is TensorFlow's own choice."""
    return {
        "threads": tf.config.threading.get_intra_op_parallelism_threads() or usable_cores(),
        "parallel_ops": tf.config.threading.get_inter_op_parallelism_threads(),
    }


def set_numerics(options: ExecutionOptions) -> None:
    """TensorFlow keeps these for the whole process, so only what is asked for is changed."""
    if options.deterministic:
        tf.config.experimental.enable_op_determinism()
        # keras-cv's layers ask for this generator, though they draw nothing from it here.
        tf.random.set_global_generator(tf.random.Generator.from_seed(0))
    if options.tf32 is not None:
        tf.config.experimental.enable_tensor_float_32_execution(options.tf32)


def numerics_in_use() -> dict[str, bool]:
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    return {"deterministic": is_op_determinism_enabled(), "tf32": tf32}


def with_strategy(experiment: ExperimentOptions) -> ExecutionOptions:
    """Its execution options, with a strategy in place of auto."""
    options, method = experiment.execution, experiment.options
    if options.strategy != "auto":
        return options
    if os.environ.get("TF_CONFIG", "{}") != "{}":
        return replace(options, strategy="multi_worker")
    gpus = len(tf.config.list_physical_devices("GPU"))
    pays_off = gpus > 1 and method.rows_per_step >= gpus * _LEAST_ROWS_PER_GPU
    return replace(
        options, strategy="mirrored" if pays_off and method.runs_on_replicas else "single"
    )


def connect(options: ExecutionOptions) -> Cluster:
    name, gpus = options.strategy, tf.config.list_physical_devices("GPU")
    if name == "mirrored":
        return Cluster(name, _mirrored(options.devices, len(gpus)))
    if name == "multi_worker":
        return _multi_worker(os.environ.get("TF_CONFIG", ""))
    if name == "tpu":
        return Cluster(name, _tpu(options.tpu))
    return Cluster(name, tf.distribute.get_strategy())


@functools.cache  # two strategies in one process would give their collectives the same keys
def _mirrored(count: int | None, gpus: int) -> tf.distribute.Strategy:
    if count and not gpus:
        with contextlib.suppress(RuntimeError):  # fixed already; the count is checked below
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0],
                [tf.config.LogicalDeviceConfiguration()] * count,
            )
    devices = tf.config.list_logical_devices("GPU" if gpus else "CPU")
    if count and count > len(devices):
        raise InputError(f"--devices={count}, but there are {len(devices)}. Lower it.")
    return tf.distribute.MirroredStrategy(devices[:count])


@functools.cache
def _multi_worker(tf_config: str) -> Cluster:
    try:
        config = json.loads(tf_config)
        jobs, role, index = config["cluster"], config["task"]["type"], int(config["task"]["index"])
        if jobs.keys() - {"chief", "worker"} or not 0 <= index < len(jobs[role]):
            raise ValueError("the task must be a chief or a worker of the cluster")
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"multi_worker needs a valid TF_CONFIG ({type(error).__name__}: {first_line(error)}).\n"
            'Set it like {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            '"task": {"type": "worker", "index": 0}}.'
        ) from error
    worker = index + len(jobs.get("chief", ())) * (role != "chief")
    kinds = tf.distribute.experimental.CommunicationImplementation
    kind = kinds.NCCL if tf.config.list_physical_devices("GPU") else kinds.AUTO  # that is a ring
    strategy = tf.distribute.MultiWorkerMirroredStrategy(
        communication_options=tf.distribute.experimental.CommunicationOptions(implementation=kind)
    )
    shard = Shard(worker, sum(map(len, jobs.values())))
    return Cluster("multi_worker", strategy, Workers(shard, strategy))


def _tpu(address: str | None) -> tf.distribute.Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=address)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
        raise InputError(
            f"Cannot use the TPU {address} ({first_line(error)}). Check --tpu."
        ) from error
    return tf.distribute.TPUStrategy(resolver)
