"""The metric of a pooled scatter, with and without some of its rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from kcl.classifiers.statistics import leaving_out, product

_LEAST_LEFT = 1e-6  # of the scatter along a direction, once a group has been taken out


class Groups(NamedTuple):
    """For each image to score, the rows of one class to leave out. The first row is the image."""

    rows: np.ndarray  # (images, rows of a group, width)
    weights: np.ndarray  # how many learned images each row stands for, which may be none
    columns: np.ndarray  # the class, among those that have images


class Products(NamedTuple):
    """Inner products under the scatter without a group, which differs for each image.

    x is the image, m a class's mean, and s the shift of its own class's mean. x and m are
    taken from the mean of all classes' means.
    """

    xx: np.ndarray  # (images, 1)
    xm: np.ndarray  # (images, classes)
    mm: np.ndarray  # (images, classes)
    xs: np.ndarray  # (images, 1)
    sm: np.ndarray  # (images, classes)
    ss: np.ndarray  # (images, 1)
    is_own: np.ndarray  # (images, classes)
    counts: np.ndarray  # (images, classes), of the rows that are left

    def from_the_new_centre(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns xm and mm, with each mean and the centre as they are without the group."""
        share = 1 / self.xm.shape[1]  # of the own class's shift, by which the centre moves
        moves = self.is_own - share
        xm = self.xm - share * self.sm + moves * (self.xs - share * self.ss)
        return xm, self.mm + 2 * moves * self.sm + moves**2 * self.ss


@dataclass(frozen=True)
class Whitening:
    factor: np.ndarray  # Cholesky's, of the scatter with a penalty on its diagonal
    centre: np.ndarray  # the mean of the classes' means
    means: np.ndarray  # whitened, from that centre
    counts: np.ndarray

    @classmethod
    def of(
        cls, counts: np.ndarray, means: np.ndarray, scatter: np.ndarray, penalty: float
    ) -> "Whitening":
        """It overwrites the scatter, of which it reads the lower triangle."""
        scatter[np.diag_indices_from(scatter)] += penalty
        factor = linalg.cholesky(scatter, lower=True, overwrite_a=True, check_finite=False)
        centre = means.mean(axis=0)
        blank = cls(factor, centre.astype(factor.dtype), means, counts)
        return cls(factor, blank.centre, blank.whitened(means), counts)

    def whitened(self, rows: np.ndarray) -> np.ndarray:
        offsets = (
            (rows - self.centre).reshape(-1, len(self.factor)).astype(self.factor.dtype, copy=False)
        )
        solved = linalg.solve_triangular(
            self.factor, offsets.T, lower=True, overwrite_b=True, check_finite=False
        )
        return solved.T.reshape(rows.shape)

    def unwhitened(self, directions: np.ndarray) -> np.ndarray:
        """Returns rows w, such that w'(x - centre) is the whitened x's product with a direction."""
        return linalg.solve_triangular(
            self.factor, directions.T, lower=True, trans="T", check_finite=False
        ).T

    def without(self, groups: Groups) -> Products:
        """Applies Woodbury's identity, in the span of a group's rows and its class's mean."""
        count, size = groups.weights.shape
        basis = np.concatenate(
            [self.whitened(groups.rows), self.means[groups.columns, None]], axis=1
        )
        gram = (basis @ basis.mT).astype(np.float64)
        with_means = product(basis, self.means.T).astype(np.float64)

        # Vectors of that span go by their coefficients.
        unit = np.broadcast_to(np.eye(size + 1), (count, size + 1, size + 1))
        counts = self.counts[groups.columns]
        lost, mean_left = leaving_out(unit[:, :size], groups.weights, unit[:, size], counts)
        shift = (mean_left - unit[:, size])[:, None]

        # Without the group, the metric is I + W'W in place of I.
        values, vectors = np.linalg.eigh(lost @ gram @ lost.mT)
        widened = vectors.mT @ lost / np.sqrt(np.maximum(1 - values, _LEAST_LEFT))[..., None]
        on_basis = widened @ gram
        on_means = widened @ with_means
        gram += on_basis.mT @ on_basis
        with_means += on_basis.mT @ on_means

        is_own = groups.columns[:, None] == np.arange(len(self.means))
        return Products(
            xx=gram[:, 0, :1],
            xm=with_means[:, 0],
            mm=np.square(self.means).sum(axis=1) + np.square(on_means).sum(axis=1),
            xs=(shift @ gram)[:, 0, :1],
            sm=(shift @ with_means)[:, 0],
            ss=(shift @ gram @ shift.mT)[:, 0],
            is_own=is_own,
            counts=self.counts - is_own * groups.weights.sum(axis=1, keepdims=True),
        )
