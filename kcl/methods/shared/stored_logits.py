"""What FDR and DER++ share: each stored image comes with logits that the network once gave it."""

from keras import ops

from kcl.methods.base import Method
from kcl.methods.variables import fill
from kcl.nn.losses import MASKED, Tensor
from kcl.pipelines.streams.task_stream import TaskStream


class WithStoredLogits(Method):
    """Between tasks the memory holds the logits. Classes that came later are masked."""

    takes_stored_features = True

    def build_parts(self) -> None:
        super().build_parts()
        # The last row takes the writes of images that are not stored.
        shape = (self.options.buffer_size + 1, self.capacity)
        self.logits_by_slot = self.add_task_weight("logits", shape)

    def begin_task(self, stream: TaskStream) -> None:
        super().begin_task(stream)
        fill(self.logits_by_slot, stream.stored.logits, blank=MASKED)

    def stored_logits(self, slots: Tensor) -> Tensor:
        return ops.take(self.logits_by_slot, slots, axis=0)
