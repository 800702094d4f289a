"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), as a few matrix products.

It takes a quarter of the multiplications. On a CPU that outweighs the transforms where channels
are many and maps are small, which is most of a ResNet's work on small images.
"""

import numpy as np
import tensorflow as tf

from kcl.backend.graph import Tensor

_TILE = 4
_WINDOW = 6
# Evaluation at 0, 1, -1, 2, -2 and infinity, and interpolation back from there.
_POINTS = np.array([0, 1, -1, 2, -2])


def _evaluation(coefficients: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


_KERNEL = _evaluation(3)
_OUTPUT = _evaluation(_TILE).T
_INPUT = np.linalg.inv(_evaluation(_WINDOW)).T


def pays_off(height: int, width: int, channels: int) -> bool:
    """The transforms' cost grows with the side of the map, and the saving with its channels."""
    return height == width <= 16 and height % _TILE == 0 and channels >= 40


def convolve(images: Tensor, kernel: Tensor) -> Tensor:
    """Stride 1 and "same" padding, on square maps whose side is a multiple of 4."""
    side = images.shape[1]
    (channels, filters) = kernel.shape[2:]
    tiles = side // _TILE
    # Along one axis, cutting windows from the padded map and transforming them is one matrix.
    cutting = np.zeros((_WINDOW, tiles, side + 2))
    for tile in range(tiles):
        cutting[:, tile, _TILE * tile : _TILE * tile + _WINDOW] = _INPUT
    cutting = cutting[:, :, 1:-1].reshape(-1, side)

    weights = _times(np.kron(_KERNEL, _KERNEL), kernel, [9, -1])
    windows = _times(cutting, images, [-1, side, side * channels])
    windows = _times(cutting, windows, [-1, side, channels])
    windows = tf.reshape(windows, [-1, _WINDOW, tiles, _WINDOW, tiles * channels])
    by_point = tf.reshape(tf.transpose(windows, [1, 3, 0, 2, 4]), [_WINDOW**2, -1, channels])
    products = by_point @ tf.reshape(weights, [_WINDOW**2, channels, filters])
    by_pixel = _times(np.kron(_OUTPUT, _OUTPUT), products, [_WINDOW**2, -1])
    maps = tf.transpose(tf.reshape(by_pixel, [_TILE, _TILE, -1, tiles, filters]), [2, 0, 3, 1, 4])
    return tf.reshape(maps, [-1, side, side, filters])


def _times(matrix: np.ndarray, values: Tensor, shape: list[int]) -> Tensor:
    return tf.constant(matrix, tf.float32) @ tf.reshape(values, shape)
