"""Dark experience replay ++ (Buzzega et al., NeurIPS 2020)."""

import numpy as np
from keras import ops

from kcl.backend.graph import assign_rows
from kcl.methods.shared.stored_logits import WithStoredLogits
from kcl.nn.losses import MASKED, Tensor, Terms, cross_entropy, mean_where
from kcl.options.baselines import DerppOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


def squared_error(logits: Tensor, stored: Tensor) -> Tensor:
    """The mean over images and over the classes that both cover."""
    covered = ops.minimum(logits, stored) > MASKED
    return mean_where(covered, ops.square(ops.where(covered, logits - stored, 0.0)))


class Derpp(WithStoredLogits):
    """Replays one batch against its stored logits, and another against its labels."""

    options_class = DerppOptions

    def loss_terms(self, batch: Batch) -> Terms:
        logits = self.logits(batch.stream)
        terms = {"cross_entropy": cross_entropy(logits, batch.stream.labels)}
        if batch.has_replay:
            replay, half = batch.replay, ops.size(batch.read_slots) // 2
            stored = self.stored_logits(batch.read_slots[:half])
            error = squared_error(self.logits(replay.rows(slice(half))), stored)
            replayed = self.classification_loss(replay.rows(slice(half, None)))
            terms["logits"] = self.options.logit_weight * error
            terms["replay_cross_entropy"] = self.options.label_weight * replayed
        table = self.task_weights["logits"]
        assign_rows(table, batch.write_slots % table.shape[0], ops.stop_gradient(logits))
        return terms

    def end_task(self, stream: TaskStream) -> None:
        memory = stream.stored
        memory.logits = np.array(self.task_weights["logits"].numpy()[: len(memory)])
        if self.stop_training:  # no step has reached some of the images that were stored
            new = np.flatnonzero(memory.tasks == stream.task)
            features = self.image_encoder.embed_all(memory.source().take(new))
            memory.logits[new] = self.training_logits(features)
