"""Copies that follow a method's weights: a plain one, and a moving average."""

from collections.abc import Iterator, Sequence

import keras
from keras import ops

from kcl.nn.losses import Tensor


class Shadow(keras.layers.Layer):
    """One number for each of the originals'."""

    def __init__(self, originals: Sequence[keras.Variable]) -> None:
        super().__init__(dtype="float32")
        for index, original in enumerate(originals):
            self.add_weight(original.shape, "zeros", trainable=False, name=str(index))
        self.built = True


class WeightAverage(Shadow):
    """An exponential moving average, which between tasks takes the trained weights' place.

    So evaluation, the saved learner and the export need not know of it. Meanwhile this layer keeps
    the trained weights. With a `share` below 1, their place goes to a blend of the two.
    """

    stored_name = "average"

    def __init__(self, originals: Sequence[keras.Variable], rate: float, share: float) -> None:
        super().__init__(originals)
        self._originals = lambda: originals  # in a list, Keras would take them for our own
        self._rate = rate
        self._share = share
        self.steps = self.add_weight((), "zeros", trainable=False, name="steps")

    def pairs(self) -> Iterator[tuple[keras.Variable, Tensor]]:
        return zip(self._originals(), self.weights[:-1], strict=True)

    def follow(self) -> None:
        """The first steps get a plain mean, so that the initial weights leave no trace."""
        self.steps.assign_add(1.0)
        rate = ops.maximum(self._rate, 1 / self.steps)
        for trained, average in self.pairs():
            average.assign(average + rate * (trained - average))

    def swap_in(self) -> None:
        for weight, shadow in self.pairs():
            trained = ops.convert_to_tensor(weight.numpy())
            weight.assign(self._share * shadow + (1 - self._share) * trained)
            shadow.assign(trained)

    def swap_out(self) -> None:
        for weight, shadow in self.pairs():
            average = (weight - (1 - self._share) * shadow) / self._share
            weight.assign(shadow.value)
            shadow.assign(average)
