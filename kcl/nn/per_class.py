"""Layers whose weights have rows for each class, and the linear head."""

import keras
import numpy as np
from keras import ops

from kcl.nn.losses import Tensor, cosines, norm
from kcl.pipelines.randomness import generator


class PerClass(keras.layers.Layer):
    """Float32 weights with `rotations` consecutive rows a class, one for each rotation label.

    A class's initial rows depend on the seed and its number alone, and are put in place when it
    arrives. So spare capacity never changes a result.
    """

    trained: tuple[str, ...] = ()

    def __init__(self, capacity: int, rotations: int, width: int, seed: int) -> None:
        super().__init__(dtype="float32")
        self.rotations, self.rows, self.width, self.seed = (
            rotations,
            capacity * rotations,
            width,
            seed,
        )
        for name, value in self.initial_values().items():
            trainable = name in self.trained
            variable = self.add_weight(value.shape, "zeros", trainable=trainable, name=name)
            variable.assign(value)
            setattr(self, name, variable)
        self.built = True

    def initial_values(self) -> dict[str, np.ndarray]:
        return {}

    def reset(self, classes: np.ndarray) -> None:
        """Give the classes that this mask marks their initial rows."""
        rows = np.repeat(classes, self.rotations)
        for name, initial in self.initial_values().items():
            values = np.array(getattr(self, name).numpy())
            values[rows] = initial[rows]
            getattr(self, name).assign(values)

    def copy_rows(self, other: "PerClass", classes: Tensor) -> None:
        """Take a like layer's values for the classes that this mask marks."""
        rows = ops.repeat(classes, self.rotations)
        for name in self.trained:
            own = getattr(self, name)
            mask = ops.reshape(rows, (-1,) + (1,) * (own.ndim - 1))
            own.assign(ops.where(mask, getattr(other, name), own))


class LinearHead(PerClass):
    trained = ("kernel", "bias")

    def initial_values(self) -> dict[str, np.ndarray]:
        bound = self.width**-0.5
        rows = generator(self.seed, "head").uniform(-bound, bound, (self.rows, self.width + 1))
        return {"kernel": rows[:, :-1], "bias": rows[:, -1]}

    def call(self, features: Tensor) -> Tensor:
        return ops.einsum("nd,cd->nc", features, self.kernel) + self.bias

    def class_logits(self, features: Tensor) -> Tensor:
        return self(features)[:, :: self.rotations]

    def portable_logits(self, features: Tensor, classes: np.ndarray) -> Tensor:
        rows = classes * self.rotations
        return fixed_dense(features, self.kernel.numpy()[rows].T, self.bias.numpy()[rows])


class CosineHead(PerClass):
    """A learned multiple of the cosine between a feature and each class's row."""

    trained = ("kernel",)

    def __init__(self, capacity: int, rotations: int, width: int, seed: int) -> None:
        super().__init__(capacity, rotations, width, seed)
        self.scale = self.add_weight((), "ones", name="scale")

    def initial_values(self) -> dict[str, np.ndarray]:
        rows = generator(self.seed, "head").uniform(-1, 1, (self.rows, self.width))
        return {"kernel": rows * self.width**-0.5}

    def call(self, features: Tensor) -> Tensor:
        return self.scale * cosines(features, self.kernel)

    def class_logits(self, features: Tensor) -> Tensor:
        return self(features)

    def portable_logits(self, features: Tensor, classes: np.ndarray) -> Tensor:
        return float(self.scale.numpy()) * fixed_cosines(features, self.kernel.numpy()[classes])


class SeenClasses(PerClass):
    """ER-ACE's mask."""

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"seen": np.zeros(self.rows)}

    def contested(self, labels: Tensor) -> Tensor:
        """The classes among these labels, and those never seen. The labels then count as seen."""
        present = ops.max(ops.one_hot(labels, self.rows), axis=0)
        contested = present >= self.seen
        self.seen.assign(ops.maximum(self.seen, present))
        return contested


def fixed_cosines(features: Tensor, rows: np.ndarray) -> Tensor:
    directions = rows.T / np.linalg.norm(rows, axis=1)
    return fixed_dense(features / norm(features, -1, keepdims=True), directions)


def fixed_dense(inputs: Tensor, kernel: np.ndarray, bias: np.ndarray | float = 0.0) -> Tensor:
    """inputs @ kernel + bias, as a stock layer that holds these values."""
    layer = keras.layers.Dense(kernel.shape[1], kernel_initializer="zeros")
    outputs = layer(inputs)
    layer.set_weights([kernel, np.broadcast_to(bias, kernel.shape[1])])
    return outputs
