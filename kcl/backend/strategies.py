"""Where a run computes: the tf.distribute strategy, and the CPU's threads."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from kcl.backend.environment import gpu_names
from kcl.backend.machine import usable_cores
from kcl.backend.tensorflow_internals import is_deterministic
from kcl.backend.workers import Shard, Workers
from kcl.errors import Failure, InputError, first_line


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
        kind = "GPU" if gpus else "CPU"
        if self.name == "tpu":
            kind = "TPU core"
        devices = f"{self.replicas} {kind}s" if self.replicas > 1 else f"one {kind}"
        if kind == "GPU":
            devices += f" ({gpus[0]})"
        if self.workers > 1:
            devices += f" of {self.workers} workers"
        return devices

    def largest(self, number: int) -> int:
        """The largest number that any worker gives. All wait here until all have come."""
        return int(self.team.gather(np.array(number, np.int64)).max())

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


def set_thread_pools(*, threads: int, parallel_ops: int) -> None:
    """For the whole process, and only until TensorFlow first computes."""
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_inter_op_parallelism_threads(parallel_ops)


def threads_in_use() -> dict[str, int]:
    """0 is TensorFlow's own choice."""
    return {
        "threads": tf.config.threading.get_intra_op_parallelism_threads() or usable_cores(),
        "parallel_ops": tf.config.threading.get_inter_op_parallelism_threads(),
    }


def set_numerics(*, deterministic: bool, tf32: bool | None) -> None:
    """TensorFlow keeps these for the whole process, so only what is asked for is changed."""
    if deterministic:
        tf.config.experimental.enable_op_determinism()
        # keras-cv's layers ask for this generator, though they draw nothing from it here.
        tf.random.set_global_generator(tf.random.Generator.from_seed(0))
    if tf32 is not None:
        tf.config.experimental.enable_tensor_float_32_execution(tf32)


def numerics_in_use() -> dict[str, bool]:
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    return {"deterministic": is_deterministic(), "tf32": tf32}


def gpu_count() -> int:
    return len(tf.config.list_physical_devices("GPU"))


def connect(name: str, *, devices: int | None = None, tpu: str | None = None) -> Cluster:
    """The cluster of the strategy with this name."""
    if name == "mirrored":
        return Cluster(name, _mirrored(devices, gpu_count()))
    if name == "multi_worker":
        return _multi_worker(os.environ.get("TF_CONFIG", ""))
    if name == "tpu":
        return Cluster(name, _tpu(tpu))
    return Cluster(name, tf.distribute.get_strategy())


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
    return _mirrored_on(tuple(devices[:count]))


@functools.cache  # two strategies in one process would give their collectives the same keys
def _mirrored_on(devices: tuple[tf.config.LogicalDevice, ...]) -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy(list(devices))


@functools.cache
def _multi_worker(tf_config: str) -> Cluster:
    try:
        config = json.loads(tf_config)
        jobs = config["cluster"]
        role = config["task"]["type"]
        index = int(config["task"]["index"])
        if jobs.keys() - {"chief", "worker"} or not 0 <= index < len(jobs[role]):
            raise ValueError("the task must be a chief or a worker of the cluster")
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"multi_worker needs a valid TF_CONFIG ({type(error).__name__}: {first_line(error)}).\n"
            'Set it like {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            '"task": {"type": "worker", "index": 0}}.'
        ) from error
    worker = index if role == "chief" else len(jobs.get("chief", ())) + index
    kinds = tf.distribute.experimental.CommunicationImplementation
    kind = kinds.NCCL if gpu_count() else kinds.AUTO  # that is a ring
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
