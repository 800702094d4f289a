"""What iCaRL and UCIR share: a few images of each class, chosen by herding."""

import numpy as np

from kcl.classifiers.class_means import herd, unit_length
from kcl.methods.shared.method import Method
from kcl.pipelines.errors import InputError
from kcl.pipelines.sources import Source
from kcl.pipelines.stream import TaskStream


class WithExemplars(Method):
    """The options' memory plan shuffles the exemplars in among each task's images."""

    def build_parts(self) -> None:
        super().build_parts()
        if self.options.buffer_size < self.capacity:
            raise InputError(
                f"Each of {self.capacity} classes needs an exemplar. "
                f"Raise buffer_size from {self.options.buffer_size}."
            )

    def end_task(self, stream: TaskStream) -> None:
        """A class that comes again is herded anew, from its exemplars and its new images."""
        memory = stream.stored
        share = memory.capacity // int(self.learned.numpy().sum())
        share = min(share, self.options.exemplars_per_class or share)
        candidates = Source.join([memory.source(), stream.source])
        memory.keep(~np.isin(memory.labels, stream.classes))
        memory.keep_first(share, memory.labels)
        for label in stream.classes:
            own = candidates.take(np.flatnonzero(candidates.labels == label))
            memory.add(own.take(herd(unit_length(self.embed_all(own)), share)), stream.task)
