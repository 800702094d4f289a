"""What the methods that distil logits share: the previous task's network, head included."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.linear import LinearHead
from kcl.encoders.encoder import Inputs
from kcl.methods.base import Method
from kcl.nn.losses import Tensor
from kcl.nn.stored_names import stored_as
from kcl.options.fields import option
from kcl.options.methods import MethodOptions
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class DistillationOptions(MethodOptions):
    """For a method that distils the previous network's logits."""

    distillation_weight: float = option(1.0, "Weight of distilled logits.", at_least=0, tuned=True)
    distillation_temperature: float = option(2.0, "Divides those logits.", above=0, tuned=True)


class WithOldHead(Method):
    has_teacher = True
    takes_stored_features = True
    head_class: ClassVar[type[Classifier]] = LinearHead

    def build_parts(self) -> None:
        self.head = self.head_class(self.capacity, self.feature_width, seed=self.seed)
        self.old_head = self.head_copy("old_head")

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        self.old_head.copy_rows(self.head)

    def head_copy(self, stored_name: str) -> Classifier:
        """A layer like the head, which is not trained."""
        copy = self.head_class(self.capacity, self.feature_width, seed=self.seed)
        copy.trainable = False
        return stored_as(stored_name, copy)

    def old_logits(self, images: Inputs) -> Tensor:
        return self.old_head(self.teacher(images))

    def restore_old_rows(self) -> None:
        """After a step. Zeroing their gradients would leave them to weight decay."""
        self.head.copy_rows(self.old_head, classes=self.old > 0)
