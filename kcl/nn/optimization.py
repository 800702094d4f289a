"""The optimizer step: groups of variables with an optimizer and a schedule each."""

import contextlib
import itertools
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers import schedules

from kcl.backend.gradients import Tape
from kcl.backend.graph import map_tensors
from kcl.nn.losses import Tensor, Terms, total
from kcl.options.methods import MethodOptions

Gradients = list[Tensor | None]  # in the order of some variables


@dataclass(frozen=True)
class OptimizerConfig:
    """An optimizer and its schedule. The fields mean what the flags of the same names do."""

    optimizer: str
    learning_rate: float
    decay_epochs: Sequence[int] = ()
    decay_every: int | None = None
    decay_factor: float = 0.1
    momentum: float = 0.0
    weight_decay: float = 0.0
    schedule: str = "steps"
    warmup_steps: int = 0
    clip_norm: float | None = None

    @classmethod
    def of(cls, options: MethodOptions, first_task: bool) -> "OptimizerConfig":
        varying = ("optimizer", "learning_rate", "decay_epochs", "weight_decay")
        constant = ("decay_factor", "momentum", "schedule", "warmup_steps", "clip_norm")
        return cls(
            **{name: options.for_task(name, first_task) for name in varying},
            **{name: getattr(options, name) for name in constant},
        )

    def rate(self, epoch: int) -> float:
        decays = sum(epoch >= milestone for milestone in self.decay_epochs)
        decays += epoch // self.decay_every if self.decay_every else 0
        return self.learning_rate * self.decay_factor ** (decays if self.schedule == "steps" else 0)

    def factors(self, steps: int) -> np.ndarray:
        """What warm-up and the cosine make of the epoch's rate, at each of a phase's steps."""
        rising = min(self.warmup_steps, steps)
        factors = np.ones(steps)
        if rising:
            warmup = schedules.PolynomialDecay(0.0, self.warmup_steps, 1.0)
            factors[:rising] = warmup(np.arange(rising) + 1)
        if self.schedule == "cosine" and steps > rising:
            factors[rising:] = schedules.CosineDecay(1.0, steps - rising)(np.arange(steps - rising))
        return factors

    @property
    def decoupled_decay(self) -> float:
        return self.weight_decay if self.optimizer == "adamw" else 0.0

    @property
    def kind(self) -> tuple[str, float]:
        """Configurations of one kind can share an optimizer."""
        return self.optimizer, self.decoupled_decay

    def new_optimizer(self, rate: float | Callable[[], Tensor]) -> keras.Optimizer:
        if self.optimizer == "adamw":
            return keras.optimizers.AdamW(rate, self.weight_decay, epsilon=1e-8)
        if self.optimizer == "adam":
            return keras.optimizers.Adam(rate, epsilon=1e-8)
        return keras.optimizers.SGD(rate, self.momentum)


class Group:
    """Variables that are trained alike. Optimizers are made once and reset in place.

    Those among `backbone` have an optimizer of their own, at `backbone_factor` times the rate.
    """

    def __init__(
        self,
        variables: Sequence[keras.Variable],
        first: OptimizerConfig,
        later: OptimizerConfig,
        backbone: Sequence[keras.Variable] = (),
        backbone_factor: float = 1.0,
    ) -> None:
        self.variables = list(variables)
        self.reached: set[int] = set()  # the ids of those that some step had a gradient for
        self.configs = {True: first, False: later}  # by whether it is the first task
        self._apart = set() if backbone_factor == 1 else {id(variable) for variable in backbone}
        self._optimizers = {
            kind: self._new_optimizers(config, backbone_factor)
            for kind, config in {first.kind: first, later.kind: later}.items()
        }

    def _new_optimizers(self, config: OptimizerConfig, factor: float) -> list[keras.Optimizer]:
        """The main one, and the backbone's if it has a rate of its own."""
        main = config.new_optimizer(config.learning_rate)
        main.build([variable for variable in self.variables if id(variable) not in self._apart])
        if not self._apart:
            return [main]
        apart = config.new_optimizer(lambda: factor * main.learning_rate)
        apart.build([variable for variable in self.variables if id(variable) in self._apart])
        return [main, apart]

    def rate(self, epoch: int, first_task: bool, factor: float = 1.0) -> float:
        """The learning rate in this epoch of a phase that has this `rate_factor`."""
        return factor * self.configs[first_task].rate(epoch)

    def optimizer(self, first_task: bool) -> keras.Optimizer:
        """The one that holds the group's learning rate."""
        return self._optimizers[self.configs[first_task].kind][0]

    def state(self) -> list[keras.Variable]:
        optimizers = itertools.chain.from_iterable(self._optimizers.values())
        return [variable for optimizer in optimizers for variable in optimizer.variables]

    def restart(self) -> None:
        for variable in self.state():
            variable.assign(tf.zeros(variable.shape, variable.dtype))

    def change_rate(self, rate: Tensor, first_task: bool) -> None:
        """Within a step. NaN leaves the rate as it is, and so as a callback may have set it."""
        current = self.optimizer(first_task).learning_rate
        current.assign(tf.where(tf.math.is_nan(rate), current.value, rate))

    def apply(self, gradients: Sequence[Tensor | None], first_task: bool) -> None:
        config = self.configs[first_task]
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        reached = [index for index, gradient in enumerate(gradients) if gradient is not None]
        variables = [self.variables[index] for index in reached]
        self.reached.update(map(id, variables))
        steps: list[Tensor] = [gradients[index] for index in reached]
        if steps and config.clip_norm:
            # Keras's global_clipnorm would clip each replica's share, and each optimizer's.
            whole = tf.distribute.get_replica_context().all_reduce("sum", steps)
            clipped, _ = tf.clip_by_global_norm(whole, config.clip_norm)
            steps = [step / replicas for step in clipped]
        # The optimizer sums gradients over replicas, so each adds its share of the decay.
        decay = (config.weight_decay - config.decoupled_decay) / replicas
        optimizers = self._optimizers[config.kind]
        pairs: dict[keras.Optimizer, list] = {optimizer: [] for optimizer in optimizers}
        for step, variable in zip(steps, variables, strict=True):
            optimizer = optimizers[-1] if id(variable) in self._apart else optimizers[0]
            pairs[optimizer].append((step + decay * variable if decay else step, variable))
        for optimizer, its_pairs in pairs.items():
            if its_pairs:
                optimizer.apply_gradients(its_pairs)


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
        self,
        loss_terms: Callable[[], Terms],
        variables: Sequence[keras.Variable],
        names: Iterable[str],
    ) -> tuple[Terms, Gradients]:
        """The terms, and this replica's share of their sum's gradient, within the named groups."""
        sources = {id(each): each.value for name in names for each in self[name].variables}
        scale = self.loss_scale.scale if self.loss_scale else 1.0
        with Tape() as tape:
            tape.watch(sources)  # within a virtual step, they are no variables
            terms = loss_terms()
            # Every replica computes the whole loss, and their gradients are summed.
            share = total(terms) * scale / tf.distribute.get_strategy().num_replicas_in_sync
        gradients = tape.gradient(share, sources)

        def unscaled(gradient: Tensor) -> Tensor:
            dense = tf.convert_to_tensor(gradient)  # that of a lookup comes as slices
            return dense / scale if self.loss_scale else dense

        return terms, map_tensors(unscaled, [gradients.get(id(each)) for each in variables])

    def apply(
        self,
        gradients: Gradients,
        variables: Sequence[keras.Variable],
        names: Iterable[str],
        first_task: bool,
    ) -> None:
        by_id = dict(zip(map(id, variables), gradients, strict=True))
        for name in names:
            self[name].apply([by_id.get(id(each)) for each in self[name].variables], first_task)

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
