"""Gradient-based sample selection, greedy (Aljundi et al., NeurIPS 2019)."""

import numpy as np
import tensorflow as tf
from keras import ops

from kcl.methods.descent import Terms
from kcl.methods.shared.method import Method
from kcl.nn.losses import Tensor, cross_entropy, norm
from kcl.options.baselines import GssOptions
from kcl.pipelines.augment import POLICIES
from kcl.pipelines.batch import Batch
from kcl.pipelines.randomness import Noise, distinct_integers
from kcl.pipelines.stream import TaskStream

_FIRST_SCORE = 0.1
_BY_SLOT = ("images", "labels", "scores")


def contest(scores: Tensor, score: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """A slot, drawn in proportion to its score, and whether a newcomer of this score takes it."""
    running = ops.cumsum(scores)
    slot = ops.sum(ops.cast(running[:-1] <= uniforms[0] * running[-1], "int32"))
    return slot, uniforms[1] * (scores[slot] + score) < scores[slot]


class Gss(Method):
    """Replay from a memory that favours images whose gradients differ from those that it holds.

    What is stored depends on the model, so within a task the memory is variables of the method.
    """

    options_class = GssOptions
    needs_originals = True
    needs_images = True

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
        draws = batch.noise["augment"][: tf.size(labels)]
        images = POLICIES[self.options.augmentation].apply(images, draws)
        joined = ops.concatenate([batch.images, images]), ops.concatenate([batch.labels, labels])
        return {"cross_entropy": self.classification_loss(*joined)}

    def update(self, batch: Batch) -> Terms:
        terms = super().update(batch)
        waiting = self.task_weights["steps_before_offering"].value.assign_sub(1) >= 0
        tf.cond(
            waiting, lambda: None, lambda: self.offer(batch.originals, batch.labels, batch.noise)
        )
        return terms

    def draw(self, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        filled = self.task_weights["filled"].value
        slots = distinct_integers(uniforms[None, :filled], filled[None])[0]
        images, labels = (tf.gather(self.task_weights[n].value, slots) for n in _BY_SLOT[:2])
        return images, labels

    def direction(self, images: Tensor, labels: Tensor) -> Tensor:
        """The loss's gradient in inference mode, at unit length."""
        gradient = self.flat_gradient(lambda: cross_entropy(self.inference_logits(images), labels))
        return gradient[1] / norm(gradient[1])

    def offer(self, images: Tensor, labels: Tensor, noise: dict[str, Tensor]) -> None:
        memory, rows = self.task_weights, tf.size(labels)
        compared = tf.map_fn(
            lambda one: self.direction(one[0][None], one[1][None]),
            self.draw(noise["compare"]),
            fn_output_signature=tf.TensorSpec([self.count_trained()]),
        )

        def score(own: slice) -> Tensor:
            cosines = tf.linalg.matvec(compared, self.direction(images[own], labels[own]))
            return 1 + tf.reduce_max(cosines)

        def write(slots: Tensor, own: Tensor, value: Tensor) -> None:
            new = tf.gather(images, own), tf.gather(labels, own), tf.fill(tf.shape(own), value)
            for name, values in zip(_BY_SLOT, new, strict=True):
                memory[name].value.scatter_nd_update(slots[:, None], values)

        def compete(row: Tensor) -> list[Tensor]:
            own_score = score(slice(row, row + 1))
            slot, wins = contest(memory["scores"].value, own_score, noise["contest"][row])
            write(slot[None][wins[None]], row[None][wins[None]], own_score)
            return [row + 1]

        filled = tf.identity(memory["filled"].value)
        batch_score = tf.where(filled > 0, score(slice(None)), _FIRST_SCORE)
        appended = tf.minimum(rows, self.options.buffer_size - filled)
        write(filled + tf.range(appended), tf.range(appended), batch_score)
        memory["filled"].assign_add(appended)
        differs = (filled > 0) & (batch_score < 1)
        tf.while_loop(
            lambda row: differs & (row < rows), compete, [appended], parallel_iterations=1
        )

    def count_trained(self) -> int:
        return sum(int(np.prod(variable.shape)) for variable in self.trainable_variables)

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        stored = stream.stored
        self.fill_task_weight("images", stored.images)
        self.fill_task_weight("labels", stored.labels)
        self.fill_task_weight("scores", stored.notes.ravel())
        self.task_weights["filled"].assign(len(stored))
        earlier_steps = stream.offering_epoch * stream.steps_per_epoch
        self.task_weights["steps_before_offering"].assign(earlier_steps)

    def end_task(self, stream: TaskStream) -> None:
        stored, filled = stream.stored, int(self.task_weights["filled"].numpy())
        images, labels, scores = (self.task_weights[name].numpy()[:filled] for name in _BY_SLOT)
        stored.images, stored.labels, stored.notes = images, labels, scores[:, None]
        stored.tasks = np.zeros(filled, np.int32)  # GSS knows nothing of tasks
