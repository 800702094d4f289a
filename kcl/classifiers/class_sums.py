"""The running sums from which every class mean is taken."""

from dataclasses import dataclass

import numpy as np

from kcl.pipelines.sources import rows_by_value


@dataclass(frozen=True)
class ClassSums:
    """For each label, the number of its rows and their sum, in float64."""

    counts: np.ndarray
    sums: np.ndarray

    @classmethod
    def none(cls, labels: int, width: int) -> "ClassSums":
        return cls(np.zeros(labels), np.zeros((labels, width)))

    @classmethod
    def of_means(cls, means: np.ndarray, counts: np.ndarray) -> "ClassSums":
        counts = counts.astype(np.float64)
        return cls(counts, means * counts[:, None])

    @property
    def means(self) -> np.ndarray:
        """Zero for a label without rows."""
        return self.sums / np.maximum(self.counts, 1)[:, None]

    def add(self, rows: np.ndarray, labels: np.ndarray) -> None:
        for label, of_label in rows_by_value(labels).items():
            self.counts[label] += len(of_label)
            self.sums[label] += rows[of_label].sum(axis=0, dtype=np.float64)

    def __add__(self, other: "ClassSums") -> "ClassSums":
        return ClassSums(self.counts + other.counts, self.sums + other.sums)
