"""Ridge regression to one-hot labels, solved from class statistics."""

from typing import Self

import numpy as np
from keras import ops
from scipy import linalg
from scipy.linalg import blas

from kcl.classifiers.classifier import NO_IMAGES, Summed
from kcl.classifiers.kept_statistics import KeptStatistics, add_to
from kcl.classifiers.numpy_heads import RIDGE_SCALE
from kcl.classifiers.statistics import FeatureBatches, Statistics, leaving_out
from kcl.classifiers.whitening import Groups
from kcl.errors import InputError
from kcl.nn.losses import Tensor, unit_rows
from kcl.nn.portable import einsum_dense
from kcl.pipelines.randomness import generator

_MOST_FOR_BALANCING = 3.0
_RELATIVE_PENALTIES = 10.0 ** np.arange(3, -4.25, -0.25)  # the largest first, to win a tie


def _masses_and_gram(statistics: Statistics, balanced: bool) -> tuple[np.ndarray, np.ndarray]:
    """Balanced, the classes' means count as if all were equally large."""
    counts = statistics.counts
    masses = np.full_like(counts, counts.mean()) if balanced else counts
    weighted = statistics.means.T * np.sqrt(masses)
    return masses, blas.dsyrk(1.0, weighted, 1.0, statistics.scatter, lower=True)


def _spectrum(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = linalg.eigh(gram, overwrite_a=True, check_finite=False, driver="evd")
    return np.maximum(values, 0), vectors


def _chosen_penalty(
    statistics: Statistics, masses: np.ndarray, eigenvalues: np.ndarray, targets: np.ndarray
) -> float:
    if np.trace(statistics.scatter) <= 1e-9 * eigenvalues.sum():  # nothing can be validated on
        return float(max(eigenvalues.mean(), 1e-12))
    penalty = cross_validated(eigenvalues, (targets**2).sum(axis=0), statistics.counts.sum())
    # Balancing magnifies the noise in a small class's mean, which that does not allow for.
    return float(penalty * min(np.mean(masses / statistics.counts), _MOST_FOR_BALANCING))


def ridge_weights(statistics: Statistics, penalty: float | None, balanced: bool) -> np.ndarray:
    """A row of weights for each class."""
    means = statistics.means
    masses, gram = _masses_and_gram(statistics, balanced)
    if penalty is not None:
        gram[np.diag_indices_from(gram)] += penalty
        try:
            factor = linalg.cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError as error:
            raise InputError(f"A ridge_penalty of {penalty:g} is too small. Raise it.") from error
        return linalg.cho_solve(factor, means.T * masses, check_finite=False).T
    values, vectors = _spectrum(gram)
    targets = (means * masses[:, None]) @ vectors
    penalty = _chosen_penalty(statistics, masses, values, targets)
    return (targets / (values + penalty)) @ vectors.T


class LeftOutRidge:
    """The logits of a ridge regression that has not learned some rows, by Woodbury's identity.

    The penalty and the balanced mass stay those of all rows.
    """

    def __init__(self, statistics: Statistics, penalty: float | None, balanced: bool) -> None:
        self._counts = statistics.counts
        self._balanced = balanced
        self._masses, gram = _masses_and_gram(statistics, balanced)
        values, vectors = _spectrum(gram)
        if penalty is None:
            targets = (statistics.means * self._masses[:, None]) @ vectors
            penalty = _chosen_penalty(statistics, self._masses, values, targets)
        self._whitening = vectors / np.sqrt(values + penalty)  # makes the whole Gram matrix I
        self._means = statistics.means @ self._whitening
        self._targets = (self._means.T * self._masses).astype(np.float32)

    def logits(self, groups: Groups) -> np.ndarray:
        """Returns each image's logits without its group."""
        classes = groups.columns
        rows = np.tensordot(groups.rows, self._whitening, 1)
        queries = rows[:, :1]
        means = self._means[classes]
        masses = self._masses[classes][:, None]
        lost, means_left = leaving_out(rows, groups.weights, means, self._counts[classes])
        masses_left = masses if self._balanced else masses - groups.weights.sum(axis=1)[:, None]

        old_mean = (np.sqrt(masses) * means)[:, None]
        new_mean = (np.sqrt(masses_left) * means_left)[:, None]
        change = np.concatenate([lost, old_mean, new_mean], axis=1)
        signs = np.diag([-1.0] * (change.shape[1] - 1) + [1.0])
        along = np.linalg.solve(signs + change @ change.mT, change @ queries.mT)
        solved = queries - along.mT @ change

        logits = np.tensordot(solved.astype(np.float32), self._targets, 1)
        own = np.einsum("gqd,gd->gq", solved, masses_left * means_left)
        logits[np.arange(len(classes)), :, classes] = own
        return RIDGE_SCALE * logits[:, 0]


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
    subtracts_exactly = True
    kept: list[KeptStatistics]

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"kernel": np.zeros((self.rows, self.width)), "bias": np.full(self.rows, NO_IMAGES)}

    def solve(self) -> np.ndarray:
        """The kernel's rows for the classes that have images."""
        raise TypeError(f"{type(self).__name__} must define solve().")

    def add(self, batches: FeatureBatches, sign: float = 1.0) -> None:
        add_to(self.kept, batches, sign)

    def class_sizes(self) -> np.ndarray:
        return self.kept[0].counts.numpy()

    def absorb(self, other: Self, ids: np.ndarray) -> None:
        for ours, theirs in zip(self.kept, other.kept, strict=True):
            ours.write(ours.read() + theirs.read().relabelled(ids, self.rows))

    def reset(self, classes: np.ndarray) -> None:
        """Every class's weights depend on the others' means."""
        if self.class_sizes()[classes].any():
            for statistics in self.kept:
                statistics.reset(classes)
            self.refresh()

    def refresh(self) -> None:
        present = self.class_sizes() > 0
        kernel = np.zeros(self.kernel.shape)
        if present.any():
            kernel[present] = self.solve()
        self.kernel.assign(kernel)
        self.bias.assign(np.where(present, 0, NO_IMAGES))

    def readout(self, hidden: Tensor) -> Tensor:
        return einsum_dense("nd,cd->nc", hidden, RIDGE_SCALE * self.kernel, self.bias)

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

    def left_out(self) -> LeftOutRidge:
        """It takes `hidden` rows, and has a column for each class that has images."""
        return LeftOutRidge(self.kept[0].read().present(), self.penalty, self.balanced)

    def call(self, features: Tensor) -> Tensor:
        return self.readout(self.hidden(features))
