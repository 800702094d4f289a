"""Groups of variables with an optimizer and a schedule each, and loss scaling over all groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from kcl.nn.losses import Tensor
from kcl.options.methods import MethodOptions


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
        self._recipes = {True: first, False: later}
        kinds = {recipe.optimizer: recipe for recipe in (first, later)}
        self._optimizers = {kind: recipe.new_optimizer() for kind, recipe in kinds.items()}
        for optimizer in self._optimizers.values():
            optimizer.build(self.variables)

    def optimizer(self, first_task: bool) -> keras.Optimizer:
        return self._optimizers[self._recipes[first_task].optimizer]

    def state(self) -> list[keras.Variable]:
        return [v for optimizer in self._optimizers.values() for v in optimizer.variables]

    def restart(self) -> None:
        for variable in self.state():
            variable.assign(tf.zeros(variable.shape, variable.dtype))

    def scheduled_rate(self, first_task: bool, epoch: int) -> float:
        return self._recipes[first_task].rate(epoch)

    def apply(self, gradients: Sequence[Tensor | None], first_task: bool) -> None:
        # The optimizer sums gradients over replicas, so each adds its share of the decay.
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        decay = self._recipes[first_task].weight_decay / replicas
        pairs = [
            (tf.convert_to_tensor(gradient) + decay * variable if decay else gradient, variable)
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
