"""Replay with complementary learning systems (Arani, Sarfraz and Zonooz, ICLR 2022)."""

from dataclasses import dataclass
from typing import Any

from keras import ops

from kcl.methods.base import Method
from kcl.nn.losses import Tensor, Terms, cross_entropies, cross_entropy
from kcl.nn.stored_names import stored_as
from kcl.options.fields import option, redeclared
from kcl.options.methods import MemoryOptions, ReplayOptions
from kcl.pipelines.randomness import Noise
from kcl.pipelines.streams.batch import Batch, Part


@dataclass(frozen=True)
class ClsErOptions(ReplayOptions):
    consistency_weight: float = option(
        0.5, "lambda: weight of the error to the semantic memories' logits.", at_least=0
    )
    memory_decay: float = option(
        0.99, "alpha: the share of its weights that a semantic memory keeps.", at_least=0, below=1
    )
    plastic_update_rate: float = option(
        1.0, "The chance that a step updates the plastic memory.", above=0, at_most=1
    )
    stable_update_rate: float = option(
        0.9, "The chance that it updates the stable one, which predicts.", above=0, at_most=1
    )
    weight_averaging: float = redeclared(MemoryOptions, "weight_averaging", at_most=0)


class ClsEr(Method):
    """Two moving averages of the working model teach it the replayed images."""

    options_class = ClsErOptions
    takes_stored_features = True

    def build_parts(self) -> None:
        super().build_parts()
        self.plastic = stored_as("plastic", self.add_network_copy())
        self.stable = stored_as("stable", self.add_network_copy())
        self.steps_taken = stored_as("steps_taken", self.add_weight((), "zeros", trainable=False))

    def predicting_network(self) -> Any:
        return self.stable

    def noise(self) -> dict[str, Noise]:
        return {"updates": Noise((2,), "uniform")}

    def loss_terms(self, batch: Batch) -> Terms:
        logits = self.logits(batch)
        terms = {"cross_entropy": cross_entropy(logits, batch.labels)}
        if batch.has_replay:
            errors = ops.square(logits[batch.stream_rows :] - self.recalled(batch.replay))
            mean_error = ops.mean(ops.sum(errors, axis=1)) / ops.sum(self.active)
            terms["consistency"] = self.options.consistency_weight * mean_error
        return terms

    def recalled(self, replay: Part) -> Tensor:
        """For each image, the logits of the memory that gives its class the higher probability."""
        plastic = self.plastic.logits(replay)
        stable = self.stable.logits(replay)
        is_surer = cross_entropies(stable, replay.labels) < cross_entropies(plastic, replay.labels)
        return ops.where(is_surer[:, None], stable, plastic)

    def after_step(self, batch: Batch) -> None:
        options = self.options
        self.steps_taken.assign_add(1.0)
        share = ops.maximum(1 - options.memory_decay, 1 / (self.steps_taken + 1))
        draws = batch.noise["updates"]
        self.plastic.follow(ops.where(draws[0] < options.plastic_update_rate, share, 0.0))
        self.stable.follow(ops.where(draws[1] < options.stable_update_rate, share, 0.0))
