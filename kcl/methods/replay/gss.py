"""Gradient-based sample selection, greedy (Aljundi et al., NeurIPS 2019)."""

import numpy as np
from keras import ops

from kcl.backend import graph
from kcl.methods.shared.flat_gradients import WithFlatGradients
from kcl.nn.losses import Tensor, Terms, cross_entropy, norm
from kcl.options.baselines import GssOptions
from kcl.pipelines.images.augment import POLICIES
from kcl.pipelines.randomness import Noise, distinct_integers
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream

_FIRST_SCORE = 0.1
_BY_SLOT = ("images", "labels", "scores")


def contest(scores: Tensor, score: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """A slot, drawn in proportion to its score, and whether a newcomer of this score takes it."""
    running = ops.cumsum(scores)
    slot = ops.sum(ops.cast(running[:-1] <= uniforms[0] * running[-1], "int32"))
    return slot, uniforms[1] * (scores[slot] + score) < scores[slot]


class Gss(WithFlatGradients):
    """Replay from a memory that favours images whose gradients differ from those that it holds.

    What is stored depends on the model, so within a task the memory is variables of the method.
    """

    options_class = GssOptions
    needs_originals = True

    def build_parts(self) -> None:
        super().build_parts()
        slots = self.options.buffer_size
        self.add_task_weight("images", (slots, *self.backbone.input_shape[1:]), "uint8")
        self.add_task_weight("labels", (slots,), "int32")
        self.add_task_weight("scores", (slots,))
        for counter in ("filled", "steps_before_offering"):
            self.add_task_weight(counter, (), "int32")

    def noise(self) -> dict[str, Noise]:
        options = self.options
        return {
            "replay": Noise((options.replay_batch_size,)),
            "augment": Noise((options.replay_batch_size, POLICIES[options.augmentation].draws)),
            "compare": Noise((options.compared_gradients,)),
            "contest": Noise((options.batch_size, 2)),
        }

    def loss_terms(self, batch: Batch) -> Terms:
        images, labels = self.draw(batch.noise["replay"])
        draws = batch.noise["augment"][: ops.size(labels)]
        images = POLICIES[self.options.augmentation].apply(images, draws)
        joined = ops.concatenate([batch.images, images]), ops.concatenate([batch.labels, labels])
        return {"cross_entropy": self.classification_loss(*joined)}

    def update(self, batch: Batch) -> Terms:
        terms = super().update(batch)
        countdown = self.task_weights["steps_before_offering"]
        countdown.assign_sub(1)
        ops.cond(
            countdown >= 0,
            lambda: None,
            lambda: self.offer(batch.originals, batch.labels, batch.noise),
        )
        return terms

    def draw(self, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        filled = ops.copy(self.task_weights["filled"])
        slots = distinct_integers(uniforms[None, :filled], filled[None])[0]
        images, labels = (ops.take(self.task_weights[n], slots, axis=0) for n in _BY_SLOT[:2])
        return images, labels

    def direction(self, images: Tensor, labels: Tensor) -> Tensor:
        """The loss's gradient in inference mode, at unit length."""
        gradient = self.flat_gradient(lambda: cross_entropy(self.inference_logits(images), labels))
        return gradient[1] / norm(gradient[1])

    def offer(self, images: Tensor, labels: Tensor, noise: dict[str, Tensor]) -> None:
        memory, rows = self.task_weights, ops.size(labels)
        drawn_images, drawn_labels = self.draw(noise["compare"])
        compared = graph.map_in_order(
            lambda row: self.direction(drawn_images[row][None], drawn_labels[row][None]),
            ops.arange(ops.size(drawn_labels), dtype="int32"),
            [sum(self.sizes)],
        )

        def score(part: slice) -> Tensor:
            cosines = ops.matmul(compared, self.direction(images[part], labels[part])[:, None])
            return 1 + ops.max(cosines, initial=-1.0)

        def write(slots: Tensor, chosen: Tensor, value: Tensor) -> None:
            new = ops.take(images, chosen, axis=0), ops.take(labels, chosen), value
            for name, values in zip(_BY_SLOT, new, strict=True):
                graph.assign_rows(memory[name], slots, values)

        def compete(row: Tensor) -> Tensor:
            newcomer = score(slice(row, row + 1))
            slot, wins = contest(memory["scores"], newcomer, noise["contest"][row])
            write(slot[None][wins[None]], row[None][wins[None]], newcomer)
            return newcomer

        filled = ops.copy(memory["filled"])
        batch_score = ops.where(filled > 0, score(slice(None)), _FIRST_SCORE)
        appended = ops.arange(ops.minimum(rows, self.options.buffer_size - filled), dtype="int32")
        write(filled + appended, appended, batch_score)
        memory["filled"].assign_add(ops.size(appended))
        differs = (filled > 0) & (batch_score < 1)
        first = ops.where(differs, ops.size(appended), rows)
        graph.map_in_order(compete, ops.arange(first, rows, dtype="int32"), [])

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        stored = stream.stored
        self.fill_task_weight("images", stored.images)
        self.fill_task_weight("labels", stored.labels)
        self.fill_task_weight("scores", stored.scores)
        self.task_weights["filled"].assign(len(stored))
        earlier_steps = stream.offering_epoch * stream.steps_per_epoch
        self.task_weights["steps_before_offering"].assign(earlier_steps)

    def end_task(self, stream: TaskStream) -> None:
        stored, filled = stream.stored, int(self.task_weights["filled"].numpy())
        for name in _BY_SLOT:
            setattr(stored, name, self.task_weights[name].numpy()[:filled])
        stored.logits = np.zeros((filled, 0), np.float32)
        stored.tasks = np.zeros(filled, np.int32)  # GSS knows nothing of tasks
