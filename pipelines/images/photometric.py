"""Colour operations from keras-cv, the only module that uses it.

Calling its layers would draw from a stateful generator, which cannot resume exactly. So they get
our draws through `augment_images`.
"""

import functools
from typing import Any

import tensorflow as tf

_PIXELS = (0, 255)
_JITTER = 0.4
_HUE_JITTER = 0.1


@functools.cache
def _layers() -> dict[str, Any]:
    with tf.init_scope():
        from keras_cv import layers

        return {
            "contrast": layers.RandomContrast(_PIXELS, _JITTER),
            "saturation": layers.RandomSaturation(0.5),
            "hue": layers.RandomHue(_HUE_JITTER, _PIXELS),
            "grey": layers.Grayscale(output_channels=3),
            "auto_contrast": layers.AutoContrast(_PIXELS),
            "sharpness": layers.RandomSharpness(1.0, _PIXELS),
            "solarization": layers.Solarization(_PIXELS),
        }


def _apply(name: str, images: tf.Tensor, transformations: Any = None) -> tf.Tensor:
    return _layers()[name].augment_images(images, transformations=transformations)


def _per_image(values: tf.Tensor) -> tf.Tensor:
    return values[:, None, None, None]


def jitter_colour(images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Brightness, contrast, saturation and hue, for four images in five."""
    images = tf.cast(images, tf.float32)
    brightness, contrast, saturation = tf.unstack(1 + _JITTER * (2 * draws[:, 1:4] - 1), 3, 1)
    jittered = tf.minimum(images * _per_image(brightness), 255.0)
    jittered = _apply("contrast", jittered, _per_image(contrast))
    if images.shape[-1] == 3:
        # keras-cv takes t and multiplies the saturation by t / (1 - t).
        jittered = _apply("saturation", jittered, saturation / (1 + saturation))
        jittered = _apply("hue", jittered, _HUE_JITTER * (2 * draws[:, 4] - 1))
    return tf.where(_per_image(draws[:, 0]) < 0.8, jittered, images)


def turn_grey(images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """One image in five."""
    if images.shape[-1] != 3:
        return images
    return tf.where(_per_image(draws[:, 0]) < 0.2, _apply("grey", images), images)


def distort_tone(images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Auto-contrast for half of the images, sharpening for all, solarization for one in five."""
    stretch, sharpness, solarize, threshold = map(_per_image, tf.unstack(draws, 4, axis=1))
    images = tf.where(stretch < 0.5, _apply("auto_contrast", images), images)
    images = _apply("sharpness", images, sharpness)
    thresholds = tf.where(solarize < 0.2, 128 + 127 * threshold, 256.0)
    return _apply("solarization", images, {"thresholds": thresholds, "additions": 0.0})
