"""Our backbones. Each takes pixels in 0..255 and returns one feature vector an image."""

from collections.abc import Callable

import keras
import numpy as np
from keras import layers

from kcl.errors import InputError
from kcl.nn.losses import Tensor
from kcl.options.network import NetworkOptions
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.randomness import generator

NextSeed = Callable[[], int]

_KERNEL_SCALINGS = {
    "uniform": {"scale": 1 / 3, "mode": "fan_in", "distribution": "uniform"},
    "normal": {"scale": 2.0, "mode": "fan_out", "distribution": "untruncated_normal"},
}


def build_backbone(options: NetworkOptions, format: ImageFormat, seed: int) -> keras.Model:
    random = generator(seed, "backbone")
    pixels = keras.Input(format.shape, name="pixels")
    inputs = standardize(pixels, options.pixel_mean, options.pixel_std)
    features = NETWORKS[options.backbone](inputs, options, lambda: int(random.integers(2**30)))
    return keras.Model(pixels, features, name=options.backbone)


def standardize(pixels: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    """(pixels / 255 - mean) / std, for each channel."""
    channels = pixels.shape[-1]
    for name, values in (("pixel_mean", mean), ("pixel_std", std)):
        if len(values) not in (1, channels):
            raise InputError(
                f"--{name} has {len(values)} values for images of {channels} channels. "
                "Give one value, or one a channel."
            )
    means, stds = (np.broadcast_to(values, channels) for values in (mean, std))
    scale = (1 / (255 * stds)).tolist()
    offset = (-means / stds).tolist()
    return layers.Rescaling(scale, offset, name="standardize")(pixels)


def to_pixels(backbone: keras.Model, standardized: Tensor) -> Tensor:
    """The inverse of a backbone's `standardize`."""
    layer = backbone.get_layer("standardize")
    scale = np.array(layer.scale)
    offset = np.array(layer.offset)
    return standardized * (1 / scale).astype(np.float32) - (offset / scale).astype(np.float32)


def _mlp(images: Tensor, options: NetworkOptions, next_seed: NextSeed) -> Tensor:
    x = layers.Flatten()(images)
    for _ in range(2):
        kernel = keras.initializers.GlorotUniform(next_seed())
        x = layers.Dense(options.width or 100, "relu", kernel_initializer=kernel)(x)
    return x


def _resnet18(images: Tensor, options: NetworkOptions, next_seed: NextSeed) -> Tensor:
    scaling = _KERNEL_SCALINGS[options.kernel_init]

    def convolve(x: Tensor, filters: int, size: int, stride: int) -> Tensor:
        # "same" pads one side only at stride 2. And on maps smaller than the kernel, it sends
        # oneDNN's weight gradient down a path that is tens of times slower.
        by_hand = size > 1 and (stride > 1 or min(x.shape[1:3]) < size)
        if by_hand:
            x = layers.ZeroPadding2D(size // 2)(x)
        x = layers.Conv2D(
            filters,
            size,
            stride,
            padding="same" if size > 1 and not by_hand else "valid",
            use_bias=False,
            kernel_initializer=keras.initializers.VarianceScaling(**scaling, seed=next_seed()),
        )(x)
        # Keras's default momentum of 0.99 lags badly when a task lasts a few hundred steps.
        return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)

    def block(x: Tensor, filters: int, stride: int, relu: bool = True) -> Tensor:
        residual = convolve(layers.ReLU()(convolve(x, filters, 3, stride)), filters, 3, 1)
        shortcut = x if stride == 1 else convolve(x, filters, 1, stride)
        total = layers.Add()([residual, shortcut])
        return layers.ReLU()(total) if relu else total

    width = options.width or 64
    stem = options.stem or ("small" if max(images.shape[1:3]) <= 64 else "imagenet")
    if stem == "small":
        x = layers.ReLU()(convolve(images, width, 3, 1))
    else:
        x = layers.ReLU()(convolve(images, width, 7, 2))
        x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, stride in enumerate((1, 2, 2, 2)):
        x = block(x, width << stage, stride)
        x = block(x, width << stage, 1, relu=options.final_relu or stage < 3)
    return layers.GlobalAveragePooling2D()(x)


NETWORKS = {"mlp": _mlp, "resnet18": _resnet18}
