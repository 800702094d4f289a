"""The one operation by which a classifier's arrays meet features, here and in an export."""

import keras
from keras import ops

from kcl.backend.graph import Tensor


def einsum_dense(equation: str, inputs: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
    """einsum(inputs, kernel) + bias. On a `keras.Input`, a stock layer that holds these values."""
    if not isinstance(inputs, keras.KerasTensor):
        outputs = ops.einsum(equation, inputs, kernel)
        return outputs if bias is None else outputs + bias
    _, kernel_axes, output_axes = equation.replace("->", ",").split(",")
    layer = keras.layers.EinsumDense(
        equation,
        [kernel.shape[kernel_axes.index(axis)] for axis in output_axes[1:]],
        bias_axes=None if bias is None else output_axes[1:],
        kernel_initializer="zeros",
        dtype="float32",
    )
    outputs = layer(inputs)
    layer.set_weights([ops.convert_to_numpy(each) for each in (kernel, bias) if each is not None])
    return outputs
