"""The optimizer step: groups of variables with an optimizer and a schedule each."""

import contextlib
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from kcl.nn.losses import Tensor, Terms, total
from kcl.options.methods import MethodOptions

Gradients = dict[str, list[Tensor]]  # by group, in the order of its variables


@dataclass(frozen=True)
class OptimizerConfig:
    optimizer: str
    learning_rate: float
    decay_epochs: Sequence[int] = ()
    decay_every: int | None = None
    decay_factor: float = 0.1
    momentum: float = 0.0
    weight_decay: float = 0.0

    @classmethod
    def of(cls, options: MethodOptions, first_task: bool) -> "OptimizerConfig":
        names = ("optimizer", "learning_rate", "decay_epochs", "weight_decay")
        varying = {name: options.for_task(name, first_task) for name in names}
        return cls(**varying, decay_factor=options.decay_factor, momentum=options.momentum)

    def rate(self, epoch: int) -> float:
        decays = sum(epoch >= milestone for milestone in self.decay_epochs)
        decays += epoch // self.decay_every if self.decay_every else 0
        return self.learning_rate * self.decay_factor**decays

    def new_optimizer(self) -> keras.Optimizer:
        if self.optimizer == "adam":
            return keras.optimizers.Adam(self.learning_rate, epsilon=1e-8)
        return keras.optimizers.SGD(self.learning_rate, self.momentum)


class Group:
    """Variables that are trained alike. Optimizers are made once and reset in place."""

    def __init__(
        self, variables: Sequence[keras.Variable], first: OptimizerConfig, later: OptimizerConfig
    ) -> None:
        self.variables = list(variables)
        self._configs = {True: first, False: later}
        kinds = {config.optimizer: config for config in (first, later)}
        self._optimizers = {kind: config.new_optimizer() for kind, config in kinds.items()}
        for optimizer in self._optimizers.values():
            optimizer.build(self.variables)

    def optimizer(self, first_task: bool) -> keras.Optimizer:
        return self._optimizers[self._configs[first_task].optimizer]

    def state(self) -> list[keras.Variable]:
        return [v for optimizer in self._optimizers.values() for v in optimizer.variables]

    def restart(self) -> None:
        for variable in self.state():
            variable.assign(tf.zeros(variable.shape, variable.dtype))

    def scheduled_rate(self, first_task: bool, epoch: int) -> float:
        return self._configs[first_task].rate(epoch)

    def apply(self, gradients: Sequence[Tensor | None], first_task: bool) -> None:
        # The optimizer sums gradients over replicas, so each adds its share of the decay.
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        decay = self._configs[first_task].weight_decay / replicas
        pairs = [
            (gradient + decay * variable if decay else gradient, variable)
            for gradient, variable in zip(gradients, self.variables, strict=True)
            if gradient is not None
        ]
        if pairs:
            self.optimizer(first_task).apply(*zip(*pairs, strict=True))


class LossScale:
    """One dynamic scale for all groups. Two of Keras's LossScaleOptimizers would drift apart."""

    _GROWTH_INTERVAL = 1000

    def __init__(self) -> None:
        self.scale = keras.Variable(2.0**10, dtype="float32", trainable=False)
        self.good_steps = keras.Variable(0.0, dtype="float32", trainable=False)

    def update(self, weights: Sequence[Tensor]) -> Tensor:
        """Adapt the scale, and return whether every replica's updated weights are finite."""
        finite = [tf.reduce_all(tf.math.is_finite(weight)) for weight in weights]
        overflows = 1 - tf.cast(tf.reduce_all(finite), tf.float32)
        good = tf.distribute.get_replica_context().all_reduce("sum", overflows) == 0
        streak = tf.where(good, self.good_steps + 1, 0.0)
        grows = streak >= self._GROWTH_INTERVAL
        self.scale.assign(self.scale * tf.where(good, tf.where(grows, 2.0, 1.0), 0.5))
        self.good_steps.assign(tf.where(grows, 0.0, streak))
        return good


class Groups(UserDict[str, Group]):
    """A method's groups by name, with the loss scale that they share under mixed_float16."""

    def __init__(self, groups: dict[str, Group], precision: str) -> None:
        super().__init__(groups)
        self.loss_scale = LossScale() if precision == "mixed_float16" else None

    def gradients(
        self, loss_terms: Callable[[], Terms], names: Iterable[str]
    ) -> tuple[Terms, Gradients]:
        """The terms, and the gradient of their sum. On a replica, that replica's share of it."""
        scale = self.loss_scale.scale if self.loss_scale else 1.0
        with tf.GradientTape() as tape:
            terms = loss_terms()
            # Every replica computes the whole loss, and their gradients are summed.
            share = total(terms) * scale / tf.distribute.get_strategy().num_replicas_in_sync
        gradients = tape.gradient(share, {n: [v.value for v in self[n].variables] for n in names})

        def unscaled(gradient: Tensor) -> Tensor:
            dense = tf.convert_to_tensor(gradient)  # that of a lookup comes as slices
            return dense / scale if self.loss_scale else dense

        return terms, tf.nest.map_structure(lambda g: g if g is None else unscaled(g), gradients)

    @contextlib.contextmanager
    def undone_on_overflow(self, model: keras.Model) -> Iterator[None]:
        if self.loss_scale is None:
            yield
            return
        variables = [*model.weights, *(v for group in self.values() for v in group.state())]
        before = [tf.identity(variable.value) for variable in variables]
        yield
        finite = self.loss_scale.update([v.value for v in model.trainable_variables])
        for variable, value in zip(variables, before, strict=True):
            variable.assign(tf.where(finite, variable.value, value))  # a cond holds no collectives
