"""What the methods that distil logits share: the previous task's network, head included."""

from typing import ClassVar

from keras import ops

from kcl.classifiers.classifier import Classifier
from kcl.classifiers.linear import LinearHead
from kcl.encoders.encoder import Inputs
from kcl.methods.base import Method
from kcl.nn.losses import Tensor
from kcl.nn.stored_names import stored_as
from kcl.pipelines.streams.task_stream import TaskStream


class WithOldHead(Method):
    has_teacher = True
    takes_stored_features = True
    head_class: ClassVar[type[Classifier]] = LinearHead

    def build_parts(self) -> None:
        self.head = self.head_class(self.capacity, 1, self.feature_width, self.seed)
        self.old_head = self.add_head_copy("old_head")

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        self.copy_head(self.old_head)

    def add_head_copy(self, stored_name: str) -> Classifier:
        copy = self.head_class(self.capacity, 1, self.feature_width, self.seed)
        copy.trainable = False
        return stored_as(stored_name, copy)

    def copy_head(self, copy: Classifier) -> None:
        copy.copy_rows(self.head, ops.ones(self.capacity, "bool"))

    def old_logits(self, images: Inputs) -> Tensor:
        return self.old_head(self.teacher(images))

    def restore_old_rows(self) -> None:
        """After a step. Zeroing their gradients would leave them to weight decay."""
        self.head.copy_rows(self.old_head, self.old > 0)
