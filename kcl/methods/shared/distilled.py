"""What LwF, LwF-MC, iCaRL and UCIR share: the previous task's network, head included."""

from typing import ClassVar

from keras import ops

from kcl.methods.shared.method import Method
from kcl.nn.losses import Tensor
from kcl.nn.per_class import LinearHead, PerClass
from kcl.pipelines.stream import TaskStream


class WithOldHead(Method):
    has_teacher = True
    head_class: ClassVar[type[PerClass]] = LinearHead

    def build_parts(self) -> None:
        shape = self.capacity, 1, self.feature_width, self.seed
        self.head, self.old_head = self.head_class(*shape), self.head_class(*shape)
        self.old_head.trainable = False

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        self.old_head.copy_rows(self.head, ops.ones(self.capacity, "bool"))

    def old_logits(self, images: Tensor) -> Tensor:
        return self.old_head(self.teacher(images))

    def restore_old_rows(self) -> None:
        """After a step. Zeroing their gradients would leave them to weight decay."""
        self.head.copy_rows(self.old_head, self.old > 0)
