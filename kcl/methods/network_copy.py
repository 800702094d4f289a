"""A second set of values for a method's backbone and head."""

import contextlib
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kcl.encoders.encoder import Encoder, Inputs
from kcl.nn.losses import Tensor, masked


class NetworkCopy(keras.Layer):
    """No gradient trains it. Get one from `Method.add_network_copy`.

    To predict, it changes places with the trained weights between tasks. So evaluation, the saved
    learner and the exports need not know of it.
    """

    def __init__(self, method: Any, originals: Sequence[keras.Variable]) -> None:
        super().__init__(dtype="float32")
        self._method = lambda: method  # Keras would take its variables for our own
        self._originals = lambda: originals
        for index, original in enumerate(originals):
            weight = self.add_weight(original.shape, "zeros", trainable=False, name=str(index))
            weight.assign(original.value)
        self.is_in_place = self.add_weight((), "zeros", trainable=False, name="is_in_place")
        self.built = True

    def pairs(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """Returns each of the method's weights with its copy."""
        return list(zip(self._originals(), self.weights[:-1], strict=True))

    def follow(self, rate: Tensor) -> None:
        """Moves this share of the way to the method's weights."""
        for trained, own in self.pairs():
            own.assign(own + rate * (trained - own))

    def features(self, images: Inputs) -> Tensor:
        """Returns its backbone's features in inference mode, without a gradient."""
        encoder: Encoder = self._method().image_encoder

        def embed(images: Tensor) -> Tensor:
            with self._standing_in():
                return encoder.embed(images)

        return ops.stop_gradient(encoder.features(images, embed))

    def logits(self, images: Inputs) -> Tensor:
        """Returns its logits likewise, masked to the classes that the loss covers."""
        method = self._method()
        features = self.features(images)
        with self._standing_in():
            logits = method.head(features, training=False)
        return ops.stop_gradient(masked(logits, method.active > 0))

    def _standing_in(self) -> contextlib.AbstractContextManager:
        values = [(weight, ops.convert_to_tensor(own) + 0) for weight, own in self.pairs()]
        return keras.StatelessScope(values)

    def put_in_place(self, wanted: bool) -> None:
        if wanted != bool(self.is_in_place.numpy()):
            self.swap()

    def swap(self) -> None:
        for weight, own in self.pairs():
            held = weight.numpy().copy()
            weight.assign(own.numpy())
            own.assign(held)
        self.is_in_place.assign(1 - self.is_in_place.numpy())
