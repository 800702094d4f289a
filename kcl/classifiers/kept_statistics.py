"""Statistics as the state of a layer."""

from collections.abc import Callable, Sequence

import numpy as np
from keras import ops
from scipy.linalg import lapack

from kcl.classifiers.statistics import FeatureBatches, Statistics, in_blocks
from kcl.nn.losses import Tensor
from kcl.nn.per_class import PerClass


class KeptStatistics(PerClass):
    """`Statistics` of some map of the features, as a layer's state. The scatter is packed."""

    stored_name = "statistics"
    exact = ("counts", "means")

    def __init__(self, capacity: int, width: int, mapping: Callable[[Tensor], Tensor]) -> None:
        super().__init__(capacity, width)
        self._mapping = mapping
        size = width * (width + 1) // 2
        self.scatter = self.add_weight((size,), "zeros", "float64", trainable=False, name="scatter")

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"counts": np.zeros(self.rows), "means": np.zeros((self.rows, self.width))}

    def read(self) -> Statistics:
        scatter, _ = lapack.dtpttr(self.width, self.scatter.numpy(), uplo="L")
        return Statistics(self.counts.numpy(), self.means.numpy(), scatter)

    def write(self, statistics: Statistics) -> None:
        self.counts.assign(statistics.counts)
        self.means.assign(statistics.means)
        self.scatter.assign(lapack.dtrttp(statistics.scatter, uplo="L")[0])

    def of(self, features: np.ndarray, labels: np.ndarray) -> Statistics:
        rows = np.asarray(self._mapping(ops.convert_to_tensor(features)))
        return Statistics.of(rows, labels, self.rows)

    def reset(self, classes: np.ndarray) -> None:
        """A class's share of the pooled scatter stays, since the others' cannot be told from it."""
        super().reset(classes)
        if not self.counts.numpy().any():
            self.scatter.assign(np.zeros(self.scatter.shape))


def add_to(kept: Sequence[KeptStatistics], batches: FeatureBatches, sign: float = 1.0) -> None:
    """One pass over the features serves all of their maps."""
    totals = [each.read() for each in kept]
    for block in in_blocks(batches, max(each.width for each in kept)):
        for index, each in enumerate(kept):
            part = each.of(*block)
            totals[index] = totals[index] + part if sign > 0 else totals[index] - part
    for each, total in zip(kept, totals, strict=True):
        each.write(total)
