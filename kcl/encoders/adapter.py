"""A low-rank adapter (Hu et al., ICLR 2022), which is trained once and then folded away."""

import math

import keras
from keras import layers, ops

from kcl.encoders.encoder import Encoder, Inputs
from kcl.encoders.execution import all_layers
from kcl.nn.losses import Tensor
from kcl.pipelines.errors import InputError


class Adapter(keras.Layer):
    """A trainable product `down @ up` beside each dense kernel of a frozen backbone."""

    def __init__(self, encoder: Encoder, rank: int) -> None:
        super().__init__(dtype="float32")
        dense = [
            e
            for e in all_layers(encoder.backbone)
            if isinstance(e, layers.Dense | layers.EinsumDense)
        ]
        kernels = [layer.kernel for layer in dense if layer.built]
        if not (kernels and encoder.frozen):
            raise InputError(
                "adapter_rank needs a frozen backbone with dense layers, such as a transformer. "
                "Remove it, or change the backbone."
            )
        self._encoder, self._kernels = encoder, lambda: kernels  # a list would be tracked as ours
        self.downs = [self.add_weight((k.shape[0], rank), "he_uniform") for k in kernels]
        self.ups = [self.add_weight((rank, math.prod(k.shape[1:])), "zeros") for k in kernels]
        self.built = True

    def _adapted(self) -> list[tuple[keras.Variable, Tensor]]:
        parts = zip(self._kernels(), self.downs, self.ups, strict=True)
        return [(k, k + ops.reshape(ops.matmul(down, up), k.shape)) for k, down, up in parts]

    def features(self, inputs: Inputs) -> Tensor:
        def embed(images: Tensor) -> Tensor:
            with keras.StatelessScope(self._adapted()):
                return self._encoder.embed(images)

        return self._encoder.features(inputs, embed)

    def fold(self) -> None:
        """The backbone takes the change into its own weights, and costs no more than before."""
        for kernel, adapted in self._adapted():
            kernel.assign(adapted)
        for up in self.ups:
            up.assign(ops.zeros(up.shape))
        self._encoder.weights_changed()
