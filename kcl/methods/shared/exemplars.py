"""What iCaRL, EEIL and UCIR share: a few images of each class, chosen by herding."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kcl.classifiers.statistics import unit_length
from kcl.errors import InputError
from kcl.methods.base import Method
from kcl.options.fields import option
from kcl.options.methods import NEW_CLASSES_ONLY, MemoryOptions
from kcl.pipelines.streams.memory_plan import MemoryPlan
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class ExemplarOptions(MemoryOptions):
    scenarios: ClassVar[tuple[str, ...]] = NEW_CLASSES_ONLY

    exemplars_per_class: int | None = option(
        None, "Store at most so many. Unset, an equal share of buffer_size.", at_least=1
    )

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(self.buffer_size, "chosen", mixed_in=True)


def herd(features: np.ndarray, count: int) -> np.ndarray:
    """Rows in an order in which each brings the mean of those so far nearest to that of all."""
    features = features.astype(np.float64)
    mean = features.mean(axis=0)
    squared_lengths = (features**2).sum(axis=1)
    chosen: list[int] = []
    for size in range(1, min(count, len(features)) + 1):
        missing = size * mean - features[chosen].sum(axis=0)
        gaps = squared_lengths - 2 * features @ missing  # squared distances, less a constant
        gaps[chosen] = np.inf
        chosen.append(int(gaps.argmin()))
    return np.array(chosen, int)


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
        candidates = memory.source() + stream.source
        memory.keep(~np.isin(memory.labels, stream.classes))
        memory.keep_first(share, memory.labels)
        for label in stream.classes:
            images = candidates.of_class(label)
            features = unit_length(self.embed_now(images))
            memory.add(images.take(herd(features, share)), stream.task)
