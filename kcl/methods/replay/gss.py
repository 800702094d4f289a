"""Gradient-based sample selection, greedy (Aljundi et al., NeurIPS 2019)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from keras import ops

from kcl.backend import graph
from kcl.errors import InputError
from kcl.methods.shared.flat_gradients import WithFlatGradients
from kcl.methods.variables import fill
from kcl.nn.losses import Tensor, Terms, cross_entropy, norm
from kcl.options.fields import option
from kcl.options.methods import ReplayBatchOptions
from kcl.pipelines.images.augment import POLICIES
from kcl.pipelines.randomness import Noise
from kcl.pipelines.step_draws import distinct_integers
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.memory_plan import MemoryPlan
from kcl.pipelines.streams.task_stream import TaskStream

_FIRST_SCORE = 0.1


@dataclass(frozen=True)
class GssOptions(ReplayBatchOptions):
    runs_on_replicas: ClassVar[bool] = False
    compiles: ClassVar[bool] = False

    compared_gradients: int = option(
        10, "Stored images whose gradients a new one's is compared with.", at_least=1, at_most=1024
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augmentation in ("imagenet", "simclr"):
            raise InputError(
                f"gss cannot give replayed images the resized crop of {self.augmentation}. "
                "Choose another --augmentation."
            )

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(self.buffer_size, "chosen")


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
        image_shape = self.backbone.input_shape[1:]
        self.slot_images = self.add_task_weight("images", (slots, *image_shape), "uint8")
        self.slot_labels = self.add_task_weight("labels", (slots,), "int64")
        self.slot_scores = self.add_task_weight("scores", (slots,))
        self.filled = self.add_task_weight("filled", (), "int64")
        self.steps_before_offering = self.add_task_weight("steps_before_offering", (), "int64")

    def noise(self) -> dict[str, Noise]:
        options = self.options
        return {
            "replay": Noise((options.replay_batch_size,)),
            "augment": Noise((options.replay_batch_size, POLICIES[options.augmentation].draws)),
            "compare": Noise((options.compared_gradients,)),
            "contest": Noise((options.batch_size, 2)),
        }

    def loss_terms(self, batch: Batch) -> Terms:
        replayed, replayed_labels = self.draw(batch.noise["replay"])
        draws = batch.noise["augment"][: ops.size(replayed_labels)]
        replayed = POLICIES[self.options.augmentation].apply(replayed, draws)
        images = ops.concatenate([batch.images, replayed])
        labels = ops.concatenate([batch.labels, replayed_labels])
        return {"cross_entropy": cross_entropy(self.logits(images), labels)}

    def after_step(self, batch: Batch) -> None:
        self.steps_before_offering.assign_sub(1)
        ops.cond(
            self.steps_before_offering >= 0,
            lambda: None,
            lambda: self.offer(batch.originals, batch.labels, batch.noise),
        )

    def draw(self, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        """A different stored image for each uniform draw, as far as there are any."""
        filled = ops.cast(self.filled, "int32")
        slots = distinct_integers(uniforms[None, :filled], filled[None])[0]
        labels = ops.cast(ops.take(self.slot_labels, slots, axis=0), "int32")
        return graph.take_rows(self.slot_images, slots), labels

    def direction(self, images: Tensor, labels: Tensor) -> Tensor:
        """The loss's gradient in inference mode, at unit length."""
        _, gradient = self.flat_gradient(
            lambda: cross_entropy(self.logits(images, training=False), labels)
        )
        return gradient / norm(gradient)

    def offer(self, images: Tensor, labels: Tensor, noise: dict[str, Tensor]) -> None:
        """New images take free slots. The rest compete, if the batch differs from the memory."""
        rows = ops.size(labels)
        drawn_images, drawn_labels = self.draw(noise["compare"])
        compared = graph.map_in_order(
            lambda row: self.direction(drawn_images[row][None], drawn_labels[row][None]),
            ops.arange(ops.size(drawn_labels), dtype="int32"),
            [sum(self.sizes)],
        )

        def score(part: slice) -> Tensor:
            similarities = ops.matmul(compared, self.direction(images[part], labels[part])[:, None])
            return 1 + ops.max(similarities, initial=-1.0)

        def write(slots: Tensor, chosen: Tensor, new_score: Tensor) -> None:
            graph.assign_rows(self.slot_images, slots, graph.take_rows(images, chosen))
            graph.assign_rows(self.slot_labels, slots, ops.cast(ops.take(labels, chosen), "int64"))
            graph.assign_rows(self.slot_scores, slots, new_score)

        def compete(row: Tensor) -> Tensor:
            newcomer = score(slice(row, row + 1))
            slot, wins = contest(self.slot_scores, newcomer, noise["contest"][row])
            write(slot[None][wins[None]], row[None][wins[None]], newcomer)
            return newcomer

        filled = ops.cast(self.filled, "int32")
        batch_score = ops.where(filled > 0, score(slice(None)), _FIRST_SCORE)
        appended = ops.arange(ops.minimum(rows, self.options.buffer_size - filled), dtype="int32")
        write(filled + appended, appended, batch_score)
        self.filled.assign_add(ops.cast(ops.size(appended), "int64"))
        differs = (filled > 0) & (batch_score < 1)
        first_competitor = ops.where(differs, ops.size(appended), rows)
        graph.map_in_order(compete, ops.arange(first_competitor, rows, dtype="int32"), [])

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        memory = stream.stored
        fill(self.slot_images, memory.images)
        fill(self.slot_labels, memory.labels)
        fill(self.slot_scores, memory.values.get("scores", np.zeros(0)))
        self.filled.assign(len(memory))
        self.steps_before_offering.assign(stream.offering_epoch * stream.steps_per_epoch)

    def end_task(self, stream: TaskStream) -> None:
        memory = stream.stored
        filled = int(self.filled.numpy())
        memory.images = self.slot_images.numpy()[:filled]
        memory.labels = self.slot_labels.numpy()[:filled].astype(np.int32)
        memory.values = {"scores": self.slot_scores.numpy()[:filled]}
        memory.tasks = np.zeros(filled, np.int32)  # GSS knows nothing of tasks
