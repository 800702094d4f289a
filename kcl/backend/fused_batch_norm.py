"""BatchNorm by TensorFlow's fused kernel, which Keras's layer does not use."""

import keras
import tensorflow as tf

from kcl.backend.graph import Tensor
from kcl.backend.machine import accelerators


def batch_norm(
    layer: keras.layers.BatchNormalization,
    inputs: Tensor,
    training: bool | None = None,
    mask: Tensor = None,
    *,
    fused_in_training: bool,
    fused_in_inference: bool,
) -> Tensor:
    """The layer's `call`, by the fused kernel where that is allowed and can do the work."""
    training = bool(training and layer.trainable)
    allowed = fused_in_training if training else fused_in_inference
    if not allowed or mask is not None or not _is_fusable(layer, inputs, training):
        return type(layer).call(layer, inputs, training, mask)
    outputs, mean, unbiased_variance = tf.compat.v1.nn.fused_batch_norm(
        inputs,
        scale=layer.gamma,
        offset=layer.beta,
        mean=None if training else layer.moving_mean,
        variance=None if training else layer.moving_variance,
        epsilon=layer.epsilon,
        is_training=training,
    )
    if training:
        count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), tf.float32)
        variance = unbiased_variance * tf.maximum(count - 1, 1) / count
        for average, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
            average.assign(average * layer.momentum + value * (1 - layer.momentum))
    return outputs


def _is_fusable(layer: keras.layers.BatchNormalization, inputs: Tensor, training: bool) -> bool:
    on_channels = inputs.shape.rank == 4 and layer.axis in (-1, 3)
    if not (on_channels and layer.scale and layer.center) or layer.renorm:
        return False
    # oneDNN's vector kernels take channels in eights, and its plain one is slower than Keras's.
    return not training or inputs.shape[-1] % 8 == 0 or bool(accelerators())
