"""NAPA-VQ's graph of which coding vectors lie near which, and the loss that it gives."""

import numpy as np
from keras import ops

from kcl.nn.losses import Tensor, masked, pick
from kcl.nn.per_class import PerClass

# With this margin, an edge that has decayed exactly to the threshold goes in any precision.
_PRUNING_MARGIN = 1 + 1e-5


def refresh_edges(
    edges: Tensor, squared: Tensor, present: Tensor, neighbours: int, decay: float, threshold: float
) -> Tensor:
    """Connect each row's nearest vector to its next nearest; fade and prune its other edges."""
    _, nearest = ops.top_k(masked(-squared, present), min(neighbours, edges.shape[0]))
    winners = ops.broadcast_to(nearest[:, :1], ops.shape(nearest))
    pairs = ops.reshape(ops.stack([winners, nearest], axis=-1), (-1, 2))
    hits = ops.scatter(pairs, ops.take(ops.cast(present, "float32"), pairs[:, 1]), edges.shape)
    wins = ops.max(hits, axis=1, keepdims=True)  # a winner is among its own nearest
    edges = ops.where(hits > 0, 1.0, edges) * ops.power(decay, wins - hits)
    return ops.where(edges < threshold * _PRUNING_MARGIN, 0.0, edges)


def adaptation_loss(squared: Tensor, labels: Tensor, edges: Tensor, sharpness: float) -> Tensor:
    """NA: a row should be nearer to its own vector than to that vector's neighbours on average."""
    others = ops.one_hot(labels, edges.shape[0]) == 0
    adjacent = (ops.take(edges, labels, axis=0) > 0) & others & (squared > 0)
    weights = ops.where(adjacent, ops.softmax(masked(-sharpness * squared, adjacent)), 0.0)
    to_neighbours = ops.sum(ops.stop_gradient(weights) * squared, axis=1)
    return ops.mean(ops.relu(pick(squared, labels) - to_neighbours))


class NeighbourhoodGraph(PerClass):
    stored_name = "graph"

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"edges": np.eye(self.rows, dtype=np.float32)}

    def reset(self, classes: np.ndarray) -> None:
        kept = ~np.repeat(classes, self.rotations)
        initial = self.initial_values()["edges"]
        self.edges.assign(np.where(kept[:, None] & kept, self.edges.numpy(), initial))

    def mean_degree(self, present: Tensor) -> Tensor:
        degrees = ops.sum(ops.cast(self.edges > 0, "float32"), axis=1) - 1
        return ops.sum(degrees) / ops.sum(ops.cast(present, "float32"))
