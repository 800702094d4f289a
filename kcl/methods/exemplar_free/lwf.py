"""Learning without forgetting (Li and Hoiem, ECCV 2016)."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.methods.shared.old_head import DistillationOptions, WithOldHead
from kcl.methods.variables import fill
from kcl.nn.losses import Terms, cross_entropy, distillation, masked
from kcl.options.fields import option
from kcl.options.methods import NEW_CLASSES_ONLY, Defaults
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class LwfOptions(DistillationOptions):
    defaults: ClassVar[Defaults] = {"offline": {"cross_entropy_classes": "new"}}
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY

    cross_entropy_classes: str = option(
        "seen",
        "The cross-entropy covers all classes so far; or the task's own, and others stay frozen.",
        choices=("seen", "new"),
    )


class Lwf(WithOldHead):
    """On new images, the old classes' outputs should stay as the previous network gives them."""

    options_class = LwfOptions

    def build_parts(self) -> None:
        super().build_parts()
        self.covered = self.add_task_weight("covered", (self.capacity,))

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        only_new = self.options.cross_entropy_classes == "new"
        covered = self.class_mask(stream.classes) if only_new else self.learned.numpy()
        fill(self.covered, covered)

    def loss_terms(self, batch: Batch) -> Terms:
        logits = self.logits(batch)
        terms = {"cross_entropy": cross_entropy(masked(logits, self.covered > 0), batch.labels)}
        if self.first_task:
            return terms
        now = masked(logits, self.old > 0)
        then = masked(self.old_logits(batch), self.old > 0)
        distilled = distillation(now, then, self.options.distillation_temperature)
        return terms | {"distillation": self.options.distillation_weight * distilled}

    def after_step(self, batch: Batch) -> None:
        if self.options.cross_entropy_classes == "new":
            self.restore_old_rows()
