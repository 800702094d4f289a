"""Adapters: trainable changes to a fixed backbone's kernels, which end up merged into those."""

import math
from collections.abc import Sequence

import keras
from keras import layers, ops

from kcl.backend.keras_internals import all_layers
from kcl.encoders.encoder import Encoder, Inputs
from kcl.errors import InputError
from kcl.nn.losses import Tensor


class Adapter(keras.Layer):
    """A subclass gives `changes`, one for each kernel. They are zero while all `ups` are."""

    ups: list[keras.Variable]

    def __init__(self, encoder: Encoder, kernels: Sequence[keras.Variable]) -> None:
        super().__init__(dtype="float32")
        self._encoder = encoder
        self._kernels = lambda: kernels  # a list would be tracked as ours
        self.built = True

    def changes(self) -> list[Tensor]:
        raise TypeError(f"{type(self).__name__} must define changes().")

    def _adapted(self) -> list[tuple[keras.Variable, Tensor]]:
        pairs = zip(self._kernels(), self.changes(), strict=True)
        return [(kernel, kernel + ops.reshape(change, kernel.shape)) for kernel, change in pairs]

    def features(self, inputs: Inputs) -> Tensor:
        """Those of the changed backbone, in inference mode."""

        def embed(images: Tensor) -> Tensor:
            with keras.StatelessScope(self._adapted()):
                return self._encoder.embed(images)

        return self._encoder.features(inputs, embed)

    def merge(self) -> None:
        """The backbone takes the change into its own weights, and costs no more than before."""
        for kernel, adapted in self._adapted():
            kernel.assign(adapted)
        for up in self.ups:
            up.assign(ops.zeros(up.shape))
        self._encoder.weights_changed()


class LowRankAdapter(Adapter):
    """A product `down @ up` beside each dense kernel (Hu et al., ICLR 2022)."""

    stored_name = "adapter"

    def __init__(self, encoder: Encoder, rank: int) -> None:
        kinds = layers.Dense | layers.EinsumDense
        built = all_layers(encoder.backbone)
        kernels = [layer.kernel for layer in built if isinstance(layer, kinds) and layer.built]
        if not (kernels and encoder.frozen):
            raise InputError(
                "adapter_rank needs a frozen backbone with dense layers, such as a transformer. "
                "Remove it, or change the backbone."
            )
        super().__init__(encoder, kernels)
        self.downs = [
            self.add_weight((kernel.shape[0], rank), "he_uniform", name=f"down{index}")
            for index, kernel in enumerate(kernels)
        ]
        self.ups = [
            self.add_weight((rank, math.prod(kernel.shape[1:])), "zeros", name=f"up{index}")
            for index, kernel in enumerate(kernels)
        ]

    def changes(self) -> list[Tensor]:
        return list(map(ops.matmul, self.downs, self.ups))


class SideBranches(Adapter):
    """A 1x1 convolution beside each 3x3 one, which at any stride adds to the kernel's centre."""

    def __init__(self, encoder: Encoder, convolutions: Sequence[layers.Conv2D]) -> None:
        super().__init__(encoder, [layer.kernel for layer in convolutions])
        self.ups = [self.add_weight((1, 1, *c.kernel.shape[2:]), "zeros") for c in convolutions]

    def changes(self) -> list[Tensor]:
        return [ops.pad(branch, [[1, 1], [1, 1], [0, 0], [0, 0]]) for branch in self.ups]
