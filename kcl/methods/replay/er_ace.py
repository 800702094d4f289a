"""Replay with an asymmetric cross-entropy (Caccia et al., ICLR 2022)."""

from dataclasses import dataclass, replace
from typing import ClassVar

from kcl.methods.base import Method
from kcl.nn.losses import (
    Terms,
    cross_entropy,
    masked,
)
from kcl.nn.per_class import SeenClasses
from kcl.options.methods import (
    NEW_AND_KNOWN_CLASSES,
    ReplayOptions,
)
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.memory_plan import MemoryPlan


@dataclass(frozen=True)
class ErAceOptions(ReplayOptions):
    scenarios: ClassVar[tuple[str, ...]] = NEW_AND_KNOWN_CLASSES

    @property
    def memory_plan(self) -> MemoryPlan:
        return replace(super().memory_plan, offered_early=True)


class ErAce(Method):
    """New images do not push down the logits of known classes that their batch lacks."""

    options_class = ErAceOptions
    takes_stored_features = True

    def build_parts(self) -> None:
        super().build_parts()
        self.seen = SeenClasses(self.capacity)

    def loss_terms(self, batch: Batch) -> Terms:
        labels = batch.stream.labels
        logits = masked(self.logits(batch.stream), self.seen.contested(labels))
        terms = {"cross_entropy": cross_entropy(logits, labels)}
        if batch.has_replay:
            terms["replay_cross_entropy"] = self.classification_loss(batch.replay)
        return terms
