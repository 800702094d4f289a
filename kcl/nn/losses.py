"""Losses and distances that several methods use. All of them expect float32."""

from typing import NamedTuple

from keras import ops

from kcl.backend.graph import Tensor
from kcl.nn.portable import einsum_dense

Terms = dict[str, Tensor]  # a loss's weighted terms, by name

MASKED = -1e9  # finite, so that a row with nothing left gives no NaN
_TINY = 1e-12  # the square root's gradient at zero is infinite


class Observed(NamedTuple):
    """A value among the loss terms that is recorded but is no part of the loss."""

    value: Tensor


def total(terms: Terms) -> Tensor:
    first, *others = (term for term in terms.values() if not isinstance(term, Observed))
    return sum(others, first)


def masked(logits: Tensor, kept: Tensor) -> Tensor:
    return ops.where(kept, logits, MASKED)


def pick(matrix: Tensor, columns: Tensor) -> Tensor:
    """One entry of each row."""
    return ops.sum(matrix * ops.one_hot(columns, ops.shape(matrix)[1]), axis=1)


def cross_entropies(logits: Tensor, labels: Tensor) -> Tensor:
    """One for each row."""
    return -pick(ops.log_softmax(logits), labels)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.mean(cross_entropies(logits, labels))


def mean_where(kept: Tensor, values: Tensor) -> Tensor:
    """Of the values that the mask marks; zero if it marks none."""
    return ops.sum(ops.where(kept, values, 0.0)) / ops.maximum(
        ops.sum(ops.cast(kept, "float32")), 1.0
    )


def distillation(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Cross-entropy between softened outputs, without a factor for the temperature."""
    targets = ops.softmax(teacher_logits / temperature)
    return -ops.mean(ops.sum(targets * ops.log_softmax(logits / temperature), axis=1))


def norm(values: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return ops.sqrt(ops.sum(values * values, axis, keepdims) + _TINY)


def unit_rows(rows: Tensor) -> Tensor:
    return rows / norm(rows, -1, keepdims=True)


def distances(rows: Tensor, columns: Tensor) -> Tensor:
    """Formed from differences, which stays accurate where two features coincide."""
    return norm(rows[:, None] - columns[None], axis=-1)


def squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    """By one matrix product, for when there are too many pairs to form their differences."""
    lengths = ops.sum(rows * rows, axis=1, keepdims=True) + ops.sum(columns * columns, axis=1)
    return ops.relu(lengths - 2 * einsum_dense("nd,md->nm", rows, columns))


def cosines(rows: Tensor, columns: Tensor) -> Tensor:
    return einsum_dense("nd,md->nm", unit_rows(rows), unit_rows(columns))


def same_row(matrix: Tensor) -> Tensor:
    """The mask of a square matrix's diagonal."""
    index = ops.arange(ops.shape(matrix)[0], dtype="int32")
    return ops.equal(index[:, None], index[None])


def supervised_contrastive(similarity: Tensor, labels: Tensor) -> Tensor:
    """Draws each row to the others of its class. Rows without a partner do not count."""
    others = ops.logical_not(same_row(similarity))
    partners = ops.cast(
        ops.logical_and(ops.equal(labels[:, None], labels[None]), others), "float32"
    )
    count = ops.sum(partners, axis=1)
    log_share = ops.log_softmax(masked(similarity, others))
    row_losses = -ops.sum(partners * log_share, axis=1) / ops.maximum(count, 1.0)
    return ops.sum(row_losses) / ops.maximum(ops.sum(ops.minimum(count, 1.0)), 1.0)
