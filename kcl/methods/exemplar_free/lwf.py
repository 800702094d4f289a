"""Learning without forgetting (Li and Hoiem, ECCV 2016)."""

from kcl.methods.shared.old_head import WithOldHead
from kcl.nn.losses import Terms, cross_entropy, distillation, masked
from kcl.options.baselines import LwfOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


class Lwf(WithOldHead):
    """On new images, the old classes' outputs should stay as the previous network gives them."""

    options_class = LwfOptions

    def build_parts(self) -> None:
        super().build_parts()
        self.add_task_weight("covered", (self.capacity,))

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        only_new = self.options.cross_entropy_classes == "new"
        covered = self.class_mask(stream.classes) if only_new else self.learned.numpy()
        self.fill_task_weight("covered", covered)

    def loss_terms(self, batch: Batch) -> Terms:
        logits, options = self.logits(batch), self.options
        covered = masked(logits, self.task_weights["covered"] > 0)
        terms = {"cross_entropy": cross_entropy(covered, batch.labels)}
        if self.first_task:
            return terms
        now, then = (masked(each, self.old > 0) for each in (logits, self.old_logits(batch)))
        distilled = distillation(now, then, options.distillation_temperature)
        return terms | {"distillation": options.distillation_weight * distilled}

    def update(self, batch: Batch) -> Terms:
        terms = super().update(batch)
        if self.options.cross_entropy_classes == "new":
            self.restore_old_rows()
        return terms
