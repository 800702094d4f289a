"""Ridge regression to one-hot labels, solved from class statistics."""

from typing import Self

import numpy as np
from keras import ops
from scipy import linalg
from scipy.linalg import blas

from kcl.classifiers.classifier import NO_IMAGES, FeatureBatches, Summed
from kcl.classifiers.statistics import KeptStatistics, Statistics, include_in
from kcl.errors import InputError
from kcl.nn.losses import Tensor, unit_rows
from kcl.nn.portable import einsum_dense
from kcl.pipelines.randomness import generator

SCORE_SCALE = 10.0  # spreads the scores out; it cannot change a label
_MOST_FOR_BALANCING = 3.0
_RELATIVE_PENALTIES = 10.0 ** np.arange(3, -4.25, -0.25)  # the largest first, to win a tie


def ridge_weights(statistics: Statistics, penalty: float | None, balanced: bool) -> np.ndarray:
    """A row of weights for each class. Balanced, they count as if all were equally large."""
    counts = statistics.counts
    means = statistics.means
    masses = np.full_like(counts, counts.mean()) if balanced else counts
    gram = blas.dsyrk(1.0, means.T * np.sqrt(masses), 1.0, statistics.scatter, lower=True)
    if penalty is not None:
        gram[np.diag_indices_from(gram)] += penalty
        try:
            factor = linalg.cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError as error:
            raise InputError(f"A ridge_penalty of {penalty:g} is too small. Raise it.") from error
        return linalg.cho_solve(factor, means.T * masses, check_finite=False).T
    values, vectors = linalg.eigh(gram, overwrite_a=True, check_finite=False, driver="evd")
    values = np.maximum(values, 0)
    targets = (means * masses[:, None]) @ vectors
    penalty = max(values.mean(), 1e-12)
    if np.trace(statistics.scatter) > 1e-9 * values.sum():  # else nothing can be validated on
        penalty = cross_validated(values, (targets**2).sum(axis=0), counts.sum())
        # Balancing magnifies the noise in a small class's mean, which that does not allow for.
        penalty *= min(np.mean(masses / counts), _MOST_FOR_BALANCING)
    return (targets / (values + penalty)) @ vectors.T


def cross_validated(eigenvalues: np.ndarray, energies: np.ndarray, rows: float) -> float:
    """The penalty with the least error by generalised cross-validation (Golub et al., 1979)."""
    penalties = eigenvalues.mean() * _RELATIVE_PENALTIES[:, None]
    freedom = (eigenvalues / (eigenvalues + penalties)).sum(axis=1)
    fitted = energies * (eigenvalues + 2 * penalties) / (eigenvalues + penalties) ** 2
    errors = (rows - fitted.sum(axis=1)) / np.maximum(rows - freedom, 1e-12) ** 2
    return float(penalties[np.argmin(np.where(freedom < rows, errors, np.inf)), 0])


class Solved(Summed):
    """A linear readout that `solve` derives from `kept`, a list of statistics."""

    stored_name = "predictor"
    kept: list[KeptStatistics]

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"kernel": np.zeros((self.rows, self.width)), "bias": np.full(self.rows, NO_IMAGES)}

    def solve(self) -> np.ndarray:
        """The kernel's rows for the classes that have images."""
        raise TypeError(f"{type(self).__name__} must define solve().")

    def include(self, batches: FeatureBatches) -> None:
        include_in(self.kept, batches)
        self._refresh()

    def class_sizes(self) -> np.ndarray:
        return self.kept[0].counts.numpy()

    def absorb(self, other: Self, ids: np.ndarray, sign: float = 1.0) -> None:
        for ours, theirs in zip(self.kept, other.kept, strict=True):
            part = theirs.read().relabelled(ids, self.rows)
            ours.write(ours.read() + part if sign > 0 else ours.read() - part)
        self._refresh()

    def reset(self, classes: np.ndarray) -> None:
        """Every class's weights depend on the others' means."""
        if self.class_sizes()[classes].any():
            for statistics in self.kept:
                statistics.reset(classes)
            self._refresh()

    def _refresh(self) -> None:
        present = self.class_sizes() > 0
        kernel = np.zeros(self.kernel.shape)
        if present.any():
            kernel[present] = self.solve()
        self.kernel.assign(kernel)
        self.bias.assign(np.where(present, 0, NO_IMAGES))

    def readout(self, hidden: Tensor) -> Tensor:
        return einsum_dense("nd,cd->nc", hidden, SCORE_SCALE * self.kernel, self.bias)

    def random_projection(self, name: str, inputs: int) -> Tensor:
        """It is stored, since a later NumPy may draw other numbers from the seed."""
        normals = generator(self.seed, name).standard_normal((inputs, self.width), np.float32)
        return self.constant(name, normals)


class RidgeReadout(Solved):
    """On unit-length features or, with a `projection_width`, on RanPAC's random ReLU layer."""

    def __init__(
        self,
        capacity: int,
        width: int,
        *,
        seed: int,
        penalty: float | None = None,
        balanced: bool = True,
        square_roots: bool = False,
        projection_width: int | None = None,
    ) -> None:
        super().__init__(capacity, projection_width or width, seed=seed)
        self.penalty = penalty
        self.balanced = balanced
        self.square_roots = square_roots
        self.projection = self.random_projection("projection", width) if projection_width else None
        self.kept = [KeptStatistics(capacity, self.width, self.hidden)]

    def hidden(self, features: Tensor) -> Tensor:
        if self.square_roots:
            features = ops.sign(features) * ops.sqrt(ops.abs(features))
        if self.projection is None:
            return unit_rows(features)
        return ops.relu(einsum_dense("nd,dm->nm", unit_rows(features), self.projection))

    def solve(self) -> np.ndarray:
        return ridge_weights(self.kept[0].read().present(), self.penalty, self.balanced)

    def call(self, features: Tensor) -> Tensor:
        return self.readout(self.hidden(features))
