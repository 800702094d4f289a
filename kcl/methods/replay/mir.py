"""Maximally interfered retrieval (Aljundi et al., NeurIPS 2019)."""

from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import ops

import kcl


@dataclass(frozen=True)
class MirOptions(kcl.ReplayOptions):
    replay_candidates: int = kcl.option(
        50, "C: stored images among which the replayed ones are chosen.", at_least=1, at_most=65536
    )

    @property
    def memory_plan(self) -> kcl.MemoryPlan:
        drawn = max(self.replay_candidates, self.replay_batch_size)
        return replace(super().memory_plan, rows=drawn)


class Mir(kcl.Method):
    """Replays the stored images that a step on the new ones alone would harm the most."""

    options_class = MirOptions
    takes_stored_features = True

    def build_parts(self) -> None:
        super().build_parts()
        self.add_memory_values("least_loss", blank=np.inf)

    def loss_terms(self, batch: kcl.Batch) -> dict[str, Any]:
        return {"cross_entropy": self.classification_loss(batch)}

    def update(self, batch: kcl.Batch) -> dict[str, Any]:
        if batch.has_replay:
            interference = self.interference(batch)
            budget = ops.minimum(self.options.replay_batch_size, ops.size(interference))
            _, most_interfered = ops.top_k(interference, budget)
            batch = batch.replaying(most_interfered)
        return super().update(batch)

    def interference(self, batch: kcl.Batch) -> Any:
        """MI-2: by how much a candidate's loss would exceed the least that it has had."""
        candidates = batch.replay
        with keras.StatelessScope():  # looking ahead leaves BatchNorm's statistics alone
            _, gradients = self.gradients(lambda: {"new": self.classification_loss(batch.stream)})
            now = kcl.cross_entropies(self.logits(candidates), candidates.labels)
        with self.virtual_step(gradients):
            ahead = kcl.cross_entropies(self.logits(candidates), candidates.labels)
        least = ops.minimum(now, candidates.values["least_loss"])
        self.remember(candidates, least_loss=least)
        return ahead - least
