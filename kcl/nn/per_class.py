"""Layers whose weights have rows for each class."""

import keras
import numpy as np
from keras import ops

from kcl.nn.losses import Tensor


class PerClass(keras.layers.Layer):
    """Weights with `rotations` consecutive rows a class, one for each rotation label.

    A class's initial rows depend on the seed and its number alone, and are put in place when it
    arrives. So spare capacity never changes a result.
    """

    trained: tuple[str, ...] = ()
    exact: tuple[str, ...] = ()  # those that are float64

    def __init__(self, capacity: int, width: int = 0, *, rotations: int = 1, seed: int = 0) -> None:
        super().__init__(dtype="float32")
        self.rotations = rotations
        self.rows = capacity * rotations
        self.width = width
        self.seed = seed
        for name, value in self.initial_values().items():
            dtype = "float64" if name in self.exact else "float32"
            variable = self.add_weight(
                value.shape, "zeros", dtype, trainable=name in self.trained, name=name
            )
            variable.assign(value)
            setattr(self, name, variable)
        self.built = True

    def initial_values(self) -> dict[str, np.ndarray]:
        return {}

    def constant(self, name: str, value: np.ndarray) -> keras.Variable:
        """A weight that no gradient trains, and that belongs to no one class."""
        variable = self.add_weight(value.shape, "zeros", trainable=False, name=name)
        variable.assign(value)
        return variable

    def __call__(self, inputs: Tensor, training: bool = False) -> Tensor:
        """A Functional model gets this layer's operations, and so loads without its class."""
        symbolic = isinstance(inputs, keras.KerasTensor)
        return self.call(inputs) if symbolic else super().__call__(inputs)

    def reset(self, classes: np.ndarray) -> None:
        """Give the classes that this mask marks their initial rows."""
        rows = np.repeat(classes, self.rotations)
        for name, initial in self.initial_values().items():
            values = np.array(getattr(self, name).numpy())
            values[rows] = initial[rows]
            getattr(self, name).assign(values)

    def copy_rows(self, other: "PerClass", classes: Tensor = None) -> None:
        """Takes a like layer's values for the classes that this mask marks, or else for all."""
        rows = (
            ops.ones(self.rows, "bool") if classes is None else ops.repeat(classes, self.rotations)
        )
        for name in self.trained:
            weight = getattr(self, name)
            mask = ops.reshape(rows, (-1,) + (1,) * (weight.ndim - 1))
            weight.assign(ops.where(mask, getattr(other, name), weight))


class ClassGraph(PerClass):
    """A graph over the classes, which TensorBoard draws."""

    def strengths(self) -> np.ndarray:
        """Of the edge between each two classes, from 0 to 1."""
        raise TypeError(f"{type(self).__name__} must define strengths().")


class SeenClasses(PerClass):
    """ER-ACE's mask."""

    stored_name = "seen"

    def initial_values(self) -> dict[str, np.ndarray]:
        return {"seen": np.zeros(self.rows)}

    def contested(self, labels: Tensor) -> Tensor:
        """The classes among these labels, and those never seen. The labels then count as seen."""
        present = ops.max(ops.one_hot(labels, self.rows), axis=0)
        contested = present >= self.seen
        self.seen.assign(ops.maximum(self.seen, present))
        return contested
