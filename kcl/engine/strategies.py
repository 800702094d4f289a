"""Where a run computes: the tf.distribute strategy, and the CPU's threads."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from kcl.engine.environment import threads_by_rule, usable_cores
from kcl.errors import Failure
from kcl.options.experiment import ExecutionOptions, ExperimentOptions
from kcl.options.methods import MethodOptions
from kcl.pipelines.errors import InputError, first_line


@dataclass(frozen=True)
class Cluster:
    name: str
    strategy: tf.distribute.Strategy
    is_chief: bool = True
    workers: int = 1

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def largest(self, number: int) -> int:
        """The largest number that any worker gives. All wait here until all have come."""
        if self.workers == 1:
            return number
        return int(self._gather(tf.constant(number, tf.float64)).numpy().max())

    def check_fits(self, method: str, options: MethodOptions) -> None:
        replicas, rows = self.replicas, options.rows_per_step
        if replicas > 1 and not options.runs_on_replicas:
            raise InputError(f"{method} cannot run on several replicas. Use --strategy=single.")
        if self.name == "tpu" and rows % replicas:
            size = options.batch_size - rows % replicas
            nearest = " or ".join(str(n) for n in (size, size + replicas) if n > 0)
            raise InputError(
                f"A TPU needs equal shards, and {rows} images a step do not divide among "
                f"{replicas} replicas. Set --batch_size to {nearest}."
            )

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

    @functools.cached_property
    def _gather(self) -> Any:
        def on_replica(number: tf.Tensor) -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            place = tf.one_hot(context.replica_id_in_sync_group, self.replicas, dtype=tf.float64)
            return context.all_reduce("sum", place * number)

        def gather(number: tf.Tensor) -> tf.Tensor:
            numbers = self.strategy.run(on_replica, (number,))
            return self.strategy.experimental_local_results(numbers)[0]

        return tf.function(gather, autograph=False)


def set_threads(experiment: ExperimentOptions) -> None:
    """For the whole process, and only until TensorFlow first computes."""
    options, pools = experiment.execution, tf.config.threading
    threads, parallel = threads_by_rule(experiment.network)
    if strategy_name(options) != "single" or tf.config.list_physical_devices("GPU"):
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


def strategy_name(options: ExecutionOptions) -> str:
    if options.strategy != "auto":
        return options.strategy
    if os.environ.get("TF_CONFIG", "{}") != "{}":
        return "multi_worker"
    return "mirrored" if len(tf.config.list_physical_devices("GPU")) > 1 else "single"


def connect(options: ExecutionOptions) -> Cluster:
    name, gpus = strategy_name(options), tf.config.list_physical_devices("GPU")
    if name == "mirrored":
        return Cluster(name, _mirrored(options.devices, len(gpus)))
    if name == "multi_worker":
        return _multi_worker()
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


def _multi_worker() -> Cluster:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        jobs, role, index = config["cluster"], config["task"]["type"], int(config["task"]["index"])
        if jobs.keys() - {"chief", "worker"} or not 0 <= index < len(jobs[role]):
            raise ValueError("the task must be a chief or a worker of the cluster")
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"multi_worker needs a valid TF_CONFIG ({type(error).__name__}: {first_line(error)}).\n"
            'Set it like {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            '"task": {"type": "worker", "index": 0}}.'
        ) from error
    is_chief = role == "chief" if "chief" in jobs else index == 0
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    return Cluster("multi_worker", strategy, is_chief, sum(map(len, jobs.values())))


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
